{# Gathers columns of a matmul's weight, which lies in panels of four columns. With `bits`, it is made of packed words,
   and its scales and zero points lie in panels too. #}
fn in_panels(column: i32, depth: i32, k: i32) -> i32 { return (column / 4 * depth + k) * 4 + column % 4; }

fn run(i: i32) {
    let k = i % p.k;
    let token = checked(index_tokens(i / p.k), p.all_n);
    // A weight above the binding limit comes in parts, each with some of the columns.
    let column = token - p.first_n;
    if (column < 0 || column >= p.n) { return; }
{% if bits %}
    let word = read_b(in_panels(column, p.b_n_stride, k / {{ 32 // bits }}));
    let level = (word >> u32(k % {{ 32 // bits }} * {{ bits }})) & {{ 2 ** bits - 1 }};
    let block = in_panels(token, p.blocks, k >> u32(p.block_shift));
    let zero = {{ "f32(read_zeros(block))" if "zeros" in slots else "%.1f" % 2 ** (bits - 1) }};
    write_y(i, (f32(level) - zero) * read_scales(block));
{% else %}
    write_y(i, read_b(in_panels(column, p.b_n_stride, k)));
{% endif %}
}
