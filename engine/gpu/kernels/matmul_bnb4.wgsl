{# A matmul whose weights are one run of 4-bit codes, column after column, with the high half of each byte first. #}
{% extends "matmul.wgsl" %}
{% block load_b %}
fn weight(at: i32) -> f32 {
    let code = extractBits(read_b(at >> 1u), 4u - 4u * u32(at & 1), 4u);
    return read_codes(i32(code)) * read_scales(i32(u32(at) / u32(p.block_size)));
}

fn column_at(base: i32, quad: i32) -> vec4<i32> { return min(4 * quad + vec4(0, 1, 2, 3), vec4(p.n - 1)) * p.depth; }
fn load_b(first: vec4<i32>, k: i32) -> vec4<f32> {
    return vec4(weight(first.x + k), weight(first.y + k), weight(first.z + k), weight(first.w + k));
}
{% endblock %}
