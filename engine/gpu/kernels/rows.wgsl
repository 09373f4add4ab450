{# For kernels that fold a row of [outer, length, inner]: by one thread, or by a workgroup whose lanes share it. #}

{# For each way to combine a and b, what does it for a whole subgroup. The built-ins may drop a NaN. #}
{% set SUBGROUP_FOLDS = {
    "a + b": "subgroupAdd(value)",
    "a * b": "subgroupMul(value)",
    "max(a, b)": "subgroupMax(value)",
    "min(a, b)": "subgroupMin(value)",
    "maximum(a, b)": "select(subgroupMax(value), not_a_number(), subgroupAny(is_nan(value)))",
    "minimum(a, b)": "select(subgroupMin(value), not_a_number(), subgroupAny(is_nan(value)))",
} %}

{# Declares `NAME(value, lane)`, which combines the values of lanes that are a multiple of `apart` apart, and gives each
   lane the result. Import it with context, so that it sees whether to use `subgroups`. #}
{% macro across_lanes(name, type, combine, lanes, apart=1) %}
{% if subgroups is defined and subgroups %}
// Right for subgroups of any size, full or not, and for any order of the lanes among them.
var<workgroup> {{ name }}_values: array<{{ type }}, {{ lanes }}>;
fn {{ name }}(value: {{ type }}, lane: i32) -> {{ type }} {
    workgroupBarrier();
    let folded = {{ SUBGROUP_FOLDS[combine] }};
    if (lane == subgroupBroadcastFirst(lane)) { {{ name }}_values[subgroup_index] = folded; }
    workgroupBarrier();
    var a = {{ name }}_values[0];
    for (var i = 1; i < subgroup_count; i++) {
        let b = {{ name }}_values[i];
        a = {{ combine }};
    }
    return a;
}
{% elif lanes > 1 %}
var<workgroup> {{ name }}_values: array<{{ type }}, {{ lanes }}>;
fn {{ name }}(value: {{ type }}, lane: i32) -> {{ type }} {
    workgroupBarrier();
    {{ name }}_values[lane] = value;
    for (var gap = {{ lanes // 2 }}; gap > {{ apart - 1 }}; gap /= 2) {
        workgroupBarrier();
        if (lane < gap) {
            let a = {{ name }}_values[lane];
            let b = {{ name }}_values[lane + gap];
            {{ name }}_values[lane] = {{ combine }};
        }
    }
    workgroupBarrier();
    return {{ name }}_values[{{ "lane %% %d" % apart if apart > 1 else 0 }}];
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
