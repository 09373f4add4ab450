{# A polynomial in x by Horner's rule, with the highest power's coefficient first. #}
{% macro horner(coefficients, x) -%}
{{ "(" * (coefficients | length - 1) }}{{ coefficients[0] }}{% for c in coefficients[1:] %} * {{ x }} + ({{ c }})){% endfor %}
{%- endmacro %}
