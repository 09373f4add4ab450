{# A GEMM on words of four 8-bit values. With zero points za and zb,

       Σ (a − za)(b − zb) = Σ a·b − za·Σ (b − zb) − zb·Σ a.

   B is signed, and two more rows after its last hold Σ (b − zb) and zb for each column. An unsigned A becomes signed
   as it is loaded: flipping the top bit of a byte subtracts 128, and so does `a_zero_point`. #}
{% set unsigned = slots.a.value == "u32" %}
fn a_zero_point() -> i32 { return {{ "i32(read_a_zero(0))" if "a_zero" in slots else "0" }}{{ " - 128" if unsigned }}; }
fn a_at(i: i32) -> i32 { return {{ "bitcast<i32>(a_data[i] ^ 0x80808080u)" if unsigned else "a_data[i]" }}; }
fn a_padding() -> i32 { return bitcast<i32>((bitcast<u32>(a_zero_point()) & 0xffu) * 0x01010101u); }

fn column_sums(base: i32, quad: i32) -> vec4<i32> { return load_b(column_at(base, quad), p.k); }
fn b_zero_points(base: i32, quad: i32) -> vec4<i32> { return load_b(column_at(base, quad), p.k + 1); }

fn sum_of_word(a: i32) -> i32 { return dot4I8Packed(bitcast<u32>(a), 0x01010101u); }
fn dot_words(signed_a: i32, signed_b: vec4<i32>) -> vec4<i32> {
    let a = bitcast<u32>(signed_a);
    let b = bitcast<vec4<u32>>(signed_b);
    return vec4(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y), dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
}
