{# A matmul with block-quantized weights that stay packed. B is made of words, each with several steps of one column.
   The words, the scales and the zero points are all laid out in panels of four columns. #}
{% extends "matmul.wgsl" %}

{% block load_b %}
{% set per_word = 32 // bits %}
// Where four columns start among the words, and among the blocks.
struct Column {
    word: i32,
    block: i32,
}

fn column_at(base: i32, quad: i32) -> Column {
    let panel = min(quad, (p.n - 1) / 4);
    return Column(panel * p.b_n_stride, (p.first_n / 4 + panel) * p.blocks);
}
fn words_at(column: Column, k: i32) -> vec4<i32> { return read_b(column.word + i32(u32(k) / {{ per_word }}u)); }
fn block_at(column: Column, k: i32) -> i32 { return column.block + (k >> u32(p.block_shift)); }
fn zeros_at(block: i32) -> vec4<f32> {
    return {{ "vec4<f32>(read_zeros(block))" if "zeros" in slots else "vec4(%.1f)" % 2 ** (bits - 1) }};
}
fn levels(words: vec4<i32>, step: u32) -> vec4<f32> {
    return vec4<f32>((words >> vec4(step * {{ bits }}u)) & vec4({{ 2 ** bits - 1 }}));
}

fn load_b(column: Column, k: i32) -> vec4<f32> {
    let block = block_at(column, k);
    return (levels(words_at(column, k), u32(k) % {{ per_word }}u) - zeros_at(block)) * read_scales(block);
}
{% endblock %}

{% block accumulate %}
{% set per_word = 32 // bits %}
{% if not slots.a.vector %}
{{ super() }}
{% elif tiling.rows > 1 and tiling.k_lanes == 1 %}
    {# Many rows, which all use a word's weights once they are dequantized. #}
    for (var k = first_k; k < end_k; k += {{ per_word }}) {
        let words = words_at(column0, k);
        let block = block_at(column0, k);
        let zeros = zeros_at(block);
        let scales = read_scales(block);
    {% for first in range(0, per_word, 4) %}
        {% for step in range(first, first + 4) %}
        let b{{ step }} = (levels(words, {{ step }}u) - zeros) * scales;
        {% endfor %}
        {% for r in range(tiling.rows) %}
        let a{{ first }}_{{ r }} = load_a(row{{ r }}, k + {{ first }});
            {% for j in range(4) %}
        sum{{ r }}_0 = fma(vec4(a{{ first }}_{{ r }}[{{ j }}]), b{{ first + j }}, sum{{ r }}_0);
            {% endfor %}
        {% endfor %}
    {% endfor %}
    }
{% else %}
    {# Few rows. A run of whole words shares one scale s and one zero point z, and Σ a·(q − z)·s = (Σ a·q − z·Σ a)·s.
       Lanes that share a sum take one word each, so that together they read without gaps. #}
    {% set words = 1 if tiling.k_lanes > 1 else words_per_run %}
    {% set length = words * per_word %}
    for (var k = first_k + k_lane * {{ length }}; k < end_k; k += {{ tiling.k_lanes * length }}) {
    {% for r in range(tiling.rows) %}
        var products{{ r }} = vec4(0.0);
        var a_total{{ r }} = vec4(0.0);
    {% endfor %}
    {% for step in range(length) %}
        {% if step % per_word == 0 %}
        let words{{ step // per_word }} = words_at(column0, k + {{ step }});
        {% endif %}
        let q{{ step }} = levels(words{{ step // per_word }}, {{ step % per_word }}u);
        {% for r in range(tiling.rows) %}
            {% if step % 4 == 0 %}
        let a{{ step // 4 }}_{{ r }} = load_a(row{{ r }}, k + {{ step }});
        a_total{{ r }} += a{{ step // 4 }}_{{ r }};
            {% endif %}
        products{{ r }} += a{{ step // 4 }}_{{ r }}[{{ step % 4 }}] * q{{ step }};
        {% endfor %}
    {% endfor %}
        let block = block_at(column0, k);
        let zeros = zeros_at(block);
        let scales = read_scales(block);
    {% for r in range(tiling.rows) %}
        sum{{ r }}_0 += (products{{ r }} - zeros * dot(a_total{{ r }}, vec4(1.0))) * scales;
    {% endfor %}
    }
{% endif %}
{% endblock %}
