{# Functions that WGSL lacks, or that drivers get wrong at the edges. #}
{% macro horner(coefficients, x) -%}
{{ "(" * (coefficients | length - 1) }}{{ coefficients[0] }}{% for c in coefficients[1:] %} * {{ x }} + ({{ c }})){% endfor %}
{%- endmacro %}
// Infinity and NaN cannot be constant expressions, and compilers may assume that floats are neither.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn infinity() -> f32 { return from_bits(0x7f800000u); }
fn not_a_number() -> f32 { return from_bits(0x7fc00000u); }
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn is_inf(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == 0x7f800000u; }
fn or_nan(result: f32, x: f32) -> f32 { return select(result, x, is_nan(x)); }
fn copy_sign(size: f32, source: f32) -> f32 {
    return from_bits((bitcast<u32>(size) & 0x7fffffffu) | (bitcast<u32>(source) & 0x80000000u));
}

fn maximum(a: f32, b: f32) -> f32 { return or_nan(select(b, a, a > b), a); }
fn minimum(a: f32, b: f32) -> f32 { return or_nan(select(b, a, a < b), a); }
fn clip(x: f32, low: f32, high: f32) -> f32 { return or_nan(min(max(x, low), high), x); }
fn exponential(x: f32) -> f32 { return or_nan(exp(x), x); }
fn sigmoid(x: f32) -> f32 { return or_nan(1.0 / (1.0 + exp(-x)), x); }
fn expm1(x: f32) -> f32 {
    let series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x / 120.0))));
    return select(exponential(x) - 1.0, series, abs(x) < 0.1);
}
fn log1p(x: f32) -> f32 {
    let s = x / (2.0 + x);
    return select(log(1.0 + x), 2.0 * s * (1.0 + s * s * (1.0 / 3.0 + s * s * (0.2 + s * s / 7.0))), abs(x) < 0.25);
}
fn softplus(x: f32) -> f32 { return or_nan(max(x, 0.0) + log1p(exp(-abs(x))), x); }
// The built-in gives NaN for large arguments on some drivers, and loses small ones.
fn hyperbolic_tangent(x: f32) -> f32 {
    let grown = expm1(2.0 * clamp(x, -15.0, 15.0));
    return or_nan(grown / (grown + 2.0), x);
}
fn hyperbolic_sine(x: f32) -> f32 { return 0.5 * (expm1(x) - expm1(-x)); }
fn area_sine(x: f32) -> f32 {
    let size = abs(x);
    return copy_sign(select(log1p(size + x * x / (1.0 + sqrt(1.0 + x * x))), log(size) + log(2.0), size > 1e9), x);
}
// Abramowitz and Stegun's formula 7.1.26. Its error is absolute, so small arguments take the Taylor series.
fn erf(x: f32) -> f32 {
    let square = x * x;
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let large = copy_sign(1.0 - t * {{ horner((1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592), "t") }} * exp(-square), x);
    return select(large, 1.1283791671 * x * {{ horner((-1 / 1320, 1 / 216, -1 / 42, 0.1, -1 / 3, 1.0), "square") }}, abs(x) < 0.5);
}
fn gelu(x: f32) -> f32 { return 0.5 * x * (1.0 + erf(x * sqrt(0.5))); }
fn gelu_tanh(x: f32) -> f32 { return x * sigmoid(1.5957691216 * (x + 0.044715 * x * x * x)); }
// The built-in is undefined for negative bases and for zero.
fn power(x: f32, y: f32) -> f32 {
    if (y == 0.0 || x == 1.0) { return 1.0; }
    let whole = y == floor(y);
    if (is_nan(x) || is_nan(y) || (x < 0.0 && !whole && !is_inf(x))) { return not_a_number(); }
    var size = pow(abs(x), y);
    if (x == 0.0 || is_inf(x)) { size = select(0.0, infinity(), (x == 0.0) == (y < 0.0)); }
    if (abs(x) == 1.0) { size = 1.0; }
    return select(size, copy_sign(size, x), whole && y * 0.5 != floor(y * 0.5));
}
