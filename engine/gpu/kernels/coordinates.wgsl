{# Declares NAME0, NAME1, …: the coordinates of `index` in the shape p.SIZE0, p.SIZE1, … #}
{% macro split(index, rank, size="size", name="c") %}
{% if rank %}
var {{ name }}_rest = {{ index }};
{% for axis in range(rank - 1, 0, -1) %}
    let {{ name }}{{ axis }} = i32(u32({{ name }}_rest) % u32(p.{{ size }}{{ axis }}));
    {{ name }}_rest = i32(u32({{ name }}_rest) / u32(p.{{ size }}{{ axis }}));
{% endfor %}
    let {{ name }}0 = {{ name }}_rest;
{%- endif %}
{% endmacro %}

{# The offset of those coordinates under the strides p.STRIDE0, p.STRIDE1, … #}
{% macro offset(rank, stride, name="c") -%}
{% for axis in range(rank) %}{{ " + " if axis }}{{ name }}{{ axis }} * p.{{ stride }}{{ axis }}{% else %}0{% endfor %}
{%- endmacro %}
