{# For kernels that fold a row of [outer, length, inner]: by one thread, or by a workgroup whose lanes share it. #}

{# Declares `NAME(value, lane)`, which combines the lanes' values and gives each lane the result. #}
{% macro across_lanes(name, type, combine, lanes) %}
{% if lanes > 1 %}
var<workgroup> {{ name }}_values: array<{{ type }}, {{ lanes }}>;
fn {{ name }}(value: {{ type }}, lane: i32) -> {{ type }} {
    workgroupBarrier();
    {{ name }}_values[lane] = value;
    for (var gap = {{ lanes // 2 }}; gap > 0; gap /= 2) {
        workgroupBarrier();
        if (lane < gap) {
            let a = {{ name }}_values[lane];
            let b = {{ name }}_values[lane + gap];
            {{ name }}_values[lane] = {{ combine }};
        }
    }
    workgroupBarrier();
    return {{ name }}_values[0];
}
{% else %}
fn {{ name }}(value: {{ type }}, lane: i32) -> {{ type }} { return value; }
{% endif %}
{% endmacro %}

{# Opens `run`, with `row`, `lane`, and `first`: the position of the row's first element. #}
{% macro begin_row(lanes) %}
fn run(row: i32{{ ", lane: i32" if lanes > 1 }}) {
{% if lanes == 1 %}
    let lane = 0;
{% endif %}
    let first = row / p.inner * p.length * p.inner + row % p.inner;
{%- endmacro %}

{% macro each(lanes) -%}
for (var j = lane; j < p.length; j += {{ lanes }})
{%- endmacro %}
