{# Functions that WGSL lacks, or that drivers get wrong at the edges. A built-in's result is indeterminate where it
   would be infinite or NaN, so each function picks those results itself. #}
{% from "polynomial.wgsl" import horner %}
{% include "floats.wgsl" %}

const LN_2 = 0.6931471805599453;

fn maximum(a: f32, b: f32) -> f32 { return or_nan(or_nan(select(b, a, a > b), b), a); }
fn minimum(a: f32, b: f32) -> f32 { return or_nan(or_nan(select(b, a, a < b), b), a); }
fn clip(x: f32, low: f32, high: f32) -> f32 { return or_nan(min(max(x, low), high), x); }
// Some drivers overflow half a power of two early, so the largest results come from doubling.
fn power_of_two(x: f32) -> f32 {
    let is_large = x > 127.0;
    let found = exp2(select(x, x - 1.0, is_large)) * select(1.0, 2.0, is_large);
    return or_nan(select(select(found, 0.0, x < -126.0), infinity(), x >= 128.0), x);
}
fn exponential(x: f32) -> f32 { return power_of_two(x * (1.0 / LN_2)); }
fn sigmoid(x: f32) -> f32 {
    let small = select(exp(-abs(x)), 0.0, abs(x) > 87.0);
    return or_nan(select(1.0, small, x < 0.0) / (1.0 + small), x);
}
fn expm1(x: f32) -> f32 {
    let series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x / 120.0))));
    return select(exponential(x) - 1.0, series, abs(x) < 0.1);
}
// log(1 + x) = 2 atanh(x / (2 + x)), for x from √½ − 1 to √2 − 1. The built-in's error there is absolute.
fn log1p_near_zero(x: f32) -> f32 {
    let s = x / (2.0 + x);
    let square = s * s;
    return 2.0 * s * {{ horner((1 / 9, 1 / 7, 0.2, 1 / 3, 1.0), "square") }};
}
fn binary_logarithm(x: f32) -> f32 {
    let size = decode(x);
    let halved = u32(size.significand > 0xb504f3u);
    let above_one = f32(i32(size.significand) - (0x800000 << halved)) * select(0x1p-23f, 0x1p-24f, halved == 1u);
    let found = f32(size.exponent + i32(halved)) + log1p_near_zero(above_one) * (1.0 / LN_2);
    return select(select(select(x, found, is_finite(x)), -infinity(), is_zero(x)), not_a_number(), is_negative(x));
}
fn logarithm(x: f32) -> f32 { return binary_logarithm(x) * LN_2; }
fn log1p(x: f32) -> f32 { return select(logarithm(1.0 + x), log1p_near_zero(x), abs(x) < 0.25); }
fn softplus(x: f32) -> f32 { return or_nan(max(x, 0.0) + log1p(exponential(-abs(x))), x); }
// The built-in gives NaN for large arguments on some drivers, and loses small ones.
fn hyperbolic_tangent(x: f32) -> f32 {
    let grown = expm1(2.0 * clamp(x, -15.0, 15.0));
    return or_nan(select(grown / (grown + 2.0), sign(x), abs(x) > 9.1), x);
}
// e^x / 2, which is still finite where e^x has just overflowed.
fn half_exponential(x: f32) -> f32 { return power_of_two(x * (1.0 / LN_2) - 1.0); }
fn hyperbolic_sine(x: f32) -> f32 {
    return select(half_exponential(x) - half_exponential(-x), 0.5 * (expm1(x) - expm1(-x)), abs(x) < 1.0);
}
fn hyperbolic_cosine(x: f32) -> f32 { return half_exponential(x) + half_exponential(-x); }
fn area_sine(x: f32) -> f32 {
    let size = abs(x);
    let found = select(log1p(size + x * x / (1.0 + sqrt(1.0 + x * x))), logarithm(size) + LN_2, size > 1e9);
    return or_nan(copy_sign(found, x), x);
}
// Abramowitz and Stegun's formula 7.1.26. Its error is absolute, so small arguments take the Taylor series.
fn erf(x: f32) -> f32 {
    let size = min(abs(x), 6.0);
    let square = size * size;
    let t = 1.0 / (1.0 + 0.3275911 * size);
    let large = 1.0 - t * {{ horner((1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592), "t") }} * exp(-square);
    let small = 1.1283791671 * size * {{ horner((-1 / 1320, 1 / 216, -1 / 42, 0.1, -1 / 3, 1.0), "square") }};
    return or_nan(copy_sign(select(large, small, size < 0.5), x), x);
}
fn gelu(x: f32) -> f32 { return 0.5 * x * (1.0 + erf(x * sqrt(0.5))); }
fn gelu_tanh(x: f32) -> f32 { return x * sigmoid(1.5957691216 * (x + 0.044715 * x * x * x)); }
// x^count by repeated squaring, for a count below 16. It is exact where the result is a small whole number.
fn repeated_product(x: f32, count: u32) -> f32 {
    var result = 1.0;
    var factor = x;
{% for bit in (1, 2, 4, 8) %}
    result *= select(1.0, factor, (count & {{ bit }}u) != 0u);
    factor *= factor;
{% endfor %}
    return result;
}
// The built-in is undefined for negative bases and for zero.
fn power(x: f32, y: f32) -> f32 {
    if (is_zero(y) | (bitcast<u32>(x) == 0x3f800000u)) { return 1.0; }
    let whole = y == floor(y);
    if (!are_ordered(x, y) | ((x < 0.0) & !whole & !is_inf(x))) { return not_a_number(); }
    var size = power_of_two(y * binary_logarithm(abs(x)));
    if (whole & (y > 0.0) & (y < 16.0)) { size = repeated_product(abs(x), u32(y)); }
    if (y == 0.5) { size = square_root(abs(x)); }
    if (abs(x) == 1.0) { size = 1.0; }
    return select(size, copy_sign(size, x), whole & (y * 0.5 != floor(y * 0.5)));
}
