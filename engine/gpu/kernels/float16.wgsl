// The nearest float16, with ties to even. It works on bits, because compilers fold f32(f16(x)) into x,
// and WGSL leaves it to them which way f16(x) rounds, and what it gives past 65,504.
fn round_to_f16(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    let size = bits & 0x7fffffffu;
    // float16 lacks the last 13 bits of the fraction. Below 2^-14, it has only the multiples of 2^-24.
    let normal = (size + 0xfffu + ((size >> 13u) & 1u)) & 0xffffe000u;
    let subnormal = bitcast<u32>(round(abs(x) * 0x1p24f) * 0x1p-24f);
    let finite = select(normal, subnormal, size < 0x38800000u);
    // From 65,520 on it is infinite, and NaN stays NaN.
    let rounded = select(finite, max(size, 0x7f800000u), size >= 0x477ff000u);
    return bitcast<f32>((bits & 0x80000000u) | rounded);
}
