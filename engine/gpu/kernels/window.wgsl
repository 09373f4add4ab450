{# Loops over the taps of a window around the output position c0, c1, …. The caller's body sees `tap`, the tap's
   number, and `at`, its position within one input plane; it runs only for taps that meet the input. #}
{% macro each_tap(rank, transposed=false) %}
{% for axis in range(rank) %}
    for (var t{{ axis }} = 0; t{{ axis }} < p.kernel{{ axis }}; t{{ axis }}++) {
    {% if transposed %}
        let reach{{ axis }} = c{{ axis }} + p.before{{ axis }} - t{{ axis }} * p.dilation{{ axis }};
        let x{{ axis }} = reach{{ axis }} / p.stride{{ axis }};
        if (x{{ axis }} * p.stride{{ axis }} != reach{{ axis }}) { continue; }
    {% else %}
        let x{{ axis }} = c{{ axis }} * p.stride{{ axis }} + t{{ axis }} * p.dilation{{ axis }} - p.before{{ axis }};
    {% endif %}
        if (x{{ axis }} < 0 || x{{ axis }} >= p.x_size{{ axis }}) { continue; }
{% endfor %}
        let at = {{ flat(rank, "x", "x_size") }};
        let tap = {{ flat(rank, "t", "kernel") }};
{{ caller() }}
    {{ "}" * rank }}
{% endmacro %}

{% macro flat(rank, name, size) -%}
{{ "(" * (rank - 1) }}{{ name }}0{% for axis in range(1, rank) %} * p.{{ size }}{{ axis }} + {{ name }}{{ axis }}){% endfor %}
{%- endmacro %}
