{# A matmul with block-quantized weights in any form, one row of bytes per column. Each weight is loaded alone. #}
{% extends "matmul.wgsl" %}
{% block load_b %}
fn weight(k: i32, n: i32) -> f32 {
    let byte = read_b(n * p.b_n_stride + k / {{ 8 // bits }});
    let steps = f32(extractBits(byte, u32(k % {{ 8 // bits }} * {{ bits }}), {{ bits }}u));
    let block = n * p.blocks + k / p.block_size;
    return (steps - {{ "read_zeros(block)" if "zeros" in slots else 2.0 ** (bits - 1) }}) * read_scales(block);
}

fn column_at(base: i32, quad: i32) -> vec4<i32> { return min(4 * quad + vec4(0, 1, 2, 3), vec4(p.n - 1)); }
fn load_b(n: vec4<i32>, k: i32) -> vec4<f32> {
    return vec4(weight(k, n.x), weight(k, n.y), weight(k, n.z), weight(k, n.w));
}
{% endblock %}
