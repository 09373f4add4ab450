{# Gathers from a table of packed levels. Seen from its quantized axis, the table is [before, quantized, after]. #}
{% from "coordinates.wgsl" import split %}
{% for name in ("table", "zeros") if name in slots %}
fn level_in_{{ name }}(at: i32) -> f32 {
    let byte = {{ "i32" if is_signed else "u32" }}(read_{{ name }}(at / {{ 8 // bits }}));
    return f32(extractBits(byte, u32(at % {{ 8 // bits }} * {{ bits }}), {{ bits }}u));
}
{% endfor %}

fn run(i: i32) {
    {{ split("i", 3) }}
    // A table above the binding limit comes in parts, each with some of the rows.
    let row = checked(index_indices(c1), p.all_rows) - p.first_row;
    if (row < 0 || row >= p.rows) { return; }
    let at = (c0 * p.rows + row) * p.size2 + c2;
    let before = at / p.after / p.quantized;
    let block = at / p.after % p.quantized / p.block_size;
    let after = at % p.after;
{% if "zeros" in slots %}
    let zero = level_in_zeros((before * p.zero_blocks + block) * p.after + after);
{% else %}
    let zero = {{ default_zero }};
{% endif %}
    write_y(i, (level_in_table(at) - zero) * read_scales((before * p.blocks + block) * p.after + after));
}
