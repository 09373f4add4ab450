{# A thread's sums in a GEMM: sumR_Q holds four columns of its row R. With `packed_dot`, each element of A and B is a
   word of four int8 values, and `gemm_int8.wgsl` explains the zero points. #}

{% macro declare_sums() %}
{% for r in range(tiling.rows) %}
    {% for q in range(tiling.quads) %}
    var sum{{ r }}_{{ q }} = vec4<{{ sum_type }}>();
    {% endfor %}
    {% if packed_dot and b_has_zeros %}
    var row_sum{{ r }} = 0;
    {% endif %}
{% endfor %}
{% endmacro %}

{% macro multiply_add(r, q, a, b) -%}
{% if not packed_dot -%}
sum{{ r }}_{{ q }} += {{ a }} * {{ b }};
{%- else -%}
sum{{ r }}_{{ q }} += dot_words({{ a }}, {{ b }});
    {%- if b_has_zeros and q == 0 %} row_sum{{ r }} += sum_of_word({{ a }});{% endif %}
{%- endif %}
{%- endmacro %}

{# Follows the loop over k. Of the threads that share a sum, `leads` is true for exactly one. #}
{% macro subtract_zero_points(leads) %}
{% for q in range(tiling.quads) if packed_dot %}
    let a_term{{ q }} = i32({{ leads }}) * a_zero_point() * column_sums(base, quad + {{ q * tiling.quad_lanes }});
    {% if b_has_zeros %}
    let b_zeros{{ q }} = b_zero_points(base, quad + {{ q * tiling.quad_lanes }});
    {% endif %}
    {% for r in range(tiling.rows) %}
    sum{{ r }}_{{ q }} -= a_term{{ q }}{{ " + row_sum%d * b_zeros%d" % (r, q) if b_has_zeros }};
    {% endfor %}
{% endfor %}
{% endmacro %}

{# Declares where a workgroup's tile lies, and which part of the sums it takes. #}
{% macro locate_tile() %}
    let first_quad = group % p.n_tiles * {{ tiling.tile_quads }};
    let first_m = group / p.n_tiles % p.m_tiles * {{ tiling.tile_rows }};
    let batch = group / p.n_tiles / p.m_tiles / p.parts;
    let part = group / p.n_tiles / p.m_tiles % p.parts;
    let first_k = part * p.part_depth;
    let end_k = min(first_k + p.part_depth, p.k);
    let base = b_base(batch);
{% endmacro %}
