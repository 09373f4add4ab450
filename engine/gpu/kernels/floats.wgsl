{# IEEE arithmetic that WGSL does not promise: NaN and infinity, and correctly rounded quotients and square roots.
   It works on bits and integers, which no compiler may treat loosely. #}
// Compilers may reassociate floats, and assume that none is infinite or NaN. They cannot know that this is 0.
fn hidden_zero() -> u32 { return p.dispatch >> 31u; }
// x, as a value that the compiler cannot merge with the arithmetic that made it.
fn opaque(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ hidden_zero()); }
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & (0x7fffffffu ^ hidden_zero()); }
fn infinity() -> f32 { return bitcast<f32>(0x7f800000u ^ hidden_zero()); }
fn not_a_number() -> f32 { return bitcast<f32>(0x7fc00000u ^ hidden_zero()); }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000u; }
fn is_inf(x: f32) -> bool { return magnitude_bits(x) == 0x7f800000u; }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < 0x7f800000u; }
fn is_zero(x: f32) -> bool { return magnitude_bits(x) == 0u; }
fn is_negative(x: f32) -> bool { return bitcast<u32>(x) > 0x80000000u; }
fn are_ordered(a: f32, b: f32) -> bool { return max(magnitude_bits(a), magnitude_bits(b)) <= 0x7f800000u; }
fn or_nan(result: f32, x: f32) -> f32 { return select(result, x, is_nan(x)); }
fn copy_sign(size: f32, source: f32) -> f32 {
    return bitcast<f32>(magnitude_bits(size) | (bitcast<u32>(source) & 0x80000000u));
}

// The size significand · 2^(exponent − 23), where the significand has 24 bits.
struct Decoded { significand: u32, exponent: i32 }
// For an x that is finite and not zero.
fn decode(x: f32) -> Decoded {
    let size = magnitude_bits(x);
    // The bits of a subnormal count steps of 2^-149, and converting that count normalizes it.
    let normal = select(i32(size), bitcast<i32>(f32(i32(size))) - (149 << 23u), size < 0x800000u);
    return Decoded(u32(normal & 0x7fffff) | 0x800000u, (normal >> 23u) - 127);
}
// The bits of that size, which may overflow to infinity or become subnormal.
fn encode(significand: u32, exponent: i32) -> u32 {
    let lost = u32(clamp(-126 - exponent, 0, 26));
    let kept = (significand + ((1u << lost) >> 1u)) >> lost;
    return min((u32(clamp(exponent + 126, 0, 254)) << 23u) + kept, 0x7f800000u);
}

// The driver's own results. A card multiplies by a reciprocal, so that even n / n may be below 1.
fn rough_quotient(a: f32, b: f32) -> f32 { return a / b; }
fn rough_root(x: f32) -> f32 { return sqrt(x); }

// a / b, correctly rounded unless it is subnormal. The rough quotient may be off by 100 units in the last place.
fn divide(a: f32, b: f32) -> f32 {
    let top = decode(a);
    let bottom = decode(b);
    let doubled = u32(top.significand < bottom.significand);
    let dividend = top.significand << doubled;
    let divisor = i32(bottom.significand);
    let rough = i32(rough_quotient(f32(i32(dividend)), f32(divisor)) * 0x1p23f);
    // Both products overflow, but their difference is small, and so it is exact.
    let excess = bitcast<i32>((dividend << 23u) - u32(rough) * u32(divisor));
    let correction = i32(round(rough_quotient(f32(excess), f32(divisor))));
    let remainder = excess - correction * divisor;
    let nearest = rough + correction + i32(2 * remainder > divisor) - i32(2 * remainder < -divisor);

    var bits = encode(u32(nearest), top.exponent - bottom.exponent - i32(doubled));
    let vanishes = is_zero(a) | is_inf(b);
    let diverges = is_inf(a) | is_zero(b);
    bits = select(select(bits, 0u, vanishes), 0x7f800000u, diverges);
    bits = select(bits, 0x7fc00000u, (vanishes & diverges) | !are_ordered(a, b));
    return bitcast<f32>(bits | ((bitcast<u32>(a) ^ bitcast<u32>(b)) & 0x80000000u));
}

// round(a / b). Only a quotient that lies near a tie needs the exact division.
fn rounded_quotient(a: f32, b: f32) -> f32 {
    let rough = rough_quotient(a, b);
    let nearest = round(rough);
    if (is_finite(rough) & (0.5 - abs(rough - nearest) > abs(rough) * 0x1p-16f)) { return nearest; }
    return round(divide(a, b));
}

// The correctly rounded square root, found in the same way as the quotient.
fn square_root(x: f32) -> f32 {
    let size = decode(x);
    let square = size.significand << u32(size.exponent & 1);
    let rough = i32(rough_root(f32(i32(square)) * 0x1p23f));
    let excess = bitcast<i32>((square << 23u) - u32(rough) * u32(rough));
    let near = rough + i32(round(rough_quotient(f32(excess), f32(2 * rough))));
    let remainder = bitcast<i32>((square << 23u) - u32(near) * u32(near));
    let nearest = near + i32(remainder > near) - i32(remainder <= -near);
    let root = select(bitcast<f32>(encode(u32(nearest), size.exponent >> 1u)), x, is_zero(x) | !is_finite(x));
    return select(root, not_a_number(), is_negative(x));
}
