{# Circular functions. WGSL promises its own only to 2^-11, and only between −π and π. It needs `floats.wgsl`. #}
{% from "polynomial.wgsl" import horner %}
const HALF_PI = 1.5707963267948966;

// The upper 32 bits of a · b.
fn high_product(a: u32, b: u32) -> u32 {
    let crossed = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let middle = (a & 0xffffu) * (b >> 16u) + (crossed & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (crossed >> 16u) + (middle >> 16u);
}

// The fraction of |x| / 2π, as 64 bits with the upper word first, for |x| ≥ 1/2. This is Payne and Hanek's reduction:
// of all the bits of 1 / 2π, the earlier ones give only whole turns, and the later ones are too small to matter.
fn fraction_of_turn(x: f32) -> vec2<u32> {
{% set words = ("0u", "0x28be60dbu", "0x9391054au", "0x7f09d5f4u", "0x7d4d3770u", "0x36d8a566u", "0x4f10e410u", "0x7f9458eau") %}
    let size = decode(x);
    let first_bit = u32(size.exponent - 23 + 32);
    var words = vec4({{ words[:4] | join(", ") }});
{% for first in range(1, 5) %}
    words = select(words, vec4({{ words[first:first + 4] | join(", ") }}), first_bit >= {{ 32 * first }}u);
{% endfor %}
    let shift = first_bit % 32u;
    let window = (words.xyz << vec3(shift)) | ((words.yzw >> vec3(1u)) >> vec3(31u - shift));
    let middle = size.significand * window.y;
    let low = middle + high_product(size.significand, window.z);
    return vec2(size.significand * window.x + high_product(size.significand, window.y) + u32(low < middle), low);
}

// The cosine and the sine of quarters · π/2 + angle, where |angle| ≤ π/4.
fn rotation(quarters: u32, angle: f32) -> vec2<f32> {
    let square = angle * angle;
    let cosine = {{ horner((-1 / 3628800, 1 / 40320, -1 / 720, 1 / 24, -0.5, 1.0), "square") }};
    let sine = angle * {{ horner((1 / 362880, -1 / 5040, 1 / 120, -1 / 6, 1.0), "square") }};
    let turned = select(vec2(cosine, sine), vec2(-sine, cosine), (quarters & 1u) != 0u);
    return select(turned, -turned, (quarters & 2u) != 0u);
}

fn cosine_and_sine(x: f32) -> vec2<f32> {
    let turn = fraction_of_turn(x);
    let quarters = (turn.x + 0x20000000u) >> 30u;
    // What is left beside the nearest quarter turn. Its sign comes off first, so that no floats cancel.
    let rest = vec2(turn.x - (quarters << 30u), turn.y);
    let backward = rest.x >= 0x80000000u;
    let size = select(rest, ~rest, backward);
    let reduced = (f32(size.x) + f32(size.y) * 0x1p-32f) * (HALF_PI * 0x1p-30f);
    let is_small = abs(x) < 0.75;
    let found = rotation(select(quarters, 0u, is_small), select(select(reduced, -reduced, backward), abs(x), is_small));
    return select(vec2(not_a_number()), vec2(found.x, select(found.y, -found.y, is_negative(x))), is_finite(x));
}
fn circular_sine(x: f32) -> f32 { return cosine_and_sine(x).y; }
fn circular_cosine(x: f32) -> f32 { return cosine_and_sine(x).x; }
fn circular_tangent(x: f32) -> f32 {
    let both = cosine_and_sine(x);
    return or_nan(both.y / both.x, both.x);
}

// The angle of the point (x, y), where neither is negative and one is finite and not zero.
fn first_quadrant_angle(x: f32, y: f32) -> f32 {
    let slope = divide(min(x, y), max(x, y));
    // The series converges quickly up to tan(π/8). A steeper slope is measured from the diagonal.
    let is_steep = slope > 0.41421356;
    let t = select(slope, (slope - 1.0) / (slope + 1.0), is_steep);
    let square = t * t;
    let series = t * {{ horner((1 / 17, -1 / 15, 1 / 13, -1 / 11, 1 / 9, -1 / 7, 0.2, -1 / 3, 1.0), "square") }};
    let angle = series + select(0.0, 0.5 * HALF_PI, is_steep);
    return select(angle, HALF_PI - angle, y > x);
}
fn arc_tangent(x: f32) -> f32 { return or_nan(copy_sign(first_quadrant_angle(1.0, abs(x)), x), x); }
fn arc_sine(x: f32) -> f32 {
    let other_side = square_root(opaque(1.0 - x) * opaque(1.0 + x));
    return or_nan(copy_sign(first_quadrant_angle(other_side, abs(x)), x), other_side);
}
fn arc_cosine(x: f32) -> f32 {
    let other_side = square_root(opaque(1.0 - x) * opaque(1.0 + x));
    let angle = first_quadrant_angle(abs(x), other_side);
    return or_nan(select(angle, 2.0 * HALF_PI - angle, x < 0.0), other_side);
}
