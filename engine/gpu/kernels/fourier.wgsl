{# One pass of a Stockham FFT. It joins p.radix transforms of p.done samples each into one, with a thread for each bin. #}
fn sample_at(first: i32, position: i32) -> vec2<f32> {
{% if mirrored %}
    // The second half of a real signal's spectrum is the conjugate of the first, backward.
    let is_mirrored = 2 * position > p.length;
    let stored = select(position, p.length - position, is_mirrored);
{% else %}
    let stored = position;
{% endif %}
    if (stored >= p.x_samples) { return vec2(0.0); }
    let at = first + stored * p.x_step;
    var found = {{ "vec2(read_x(2 * at), read_x(2 * at + 1))" if x_parts == 2 else "vec2(read_x(at), 0.0)" }};
{% if mirrored %}
    found.y = select(found.y, -found.y, is_mirrored);
{% endif %}
    return found{{ " * read_window(position)" if "window" in slots }};
}

fn run(i: i32) {
    let bin = i % p.y_samples;
    let inner = i / p.y_samples % p.inner;
    let outer = i / p.y_samples / p.inner;
    let first = outer * p.x_outer + inner * p.x_inner;
    let joined = p.done * p.radix;
    let start = bin / joined * p.done + bin % p.done;
    let turn = bin % joined * (p.length / joined);

    var sum = vec2(0.0);
    var largest = 0.0;
    var root = 0;
    for (var term = 0; term < p.radix; term++) {
        let z = sample_at(first, start + term * (p.length / p.radix));
        sum += z * read_twiddles(2 * root) + vec2(-z.y, z.x) * read_twiddles(2 * root + 1);
        largest = max(largest, max(abs(z.x), abs(z.y)));
        root += turn - select(0, p.length, root + turn >= p.length);
    }
{% if avoids_zeros %}
    // Rounded products can cancel to exactly zero, where models that take the phase would divide 0 by 0.
    // Such a bin gets a value far below its rounding error instead.
    if (all(sum == vec2(0.0))) { sum.x = largest * 0x1p-36f; }
{% endif %}
    let at = outer * p.y_outer + inner * p.y_inner + bin * p.y_step;
{% for part in range(y_parts) %}
    write_y({{ y_parts }} * at + {{ part }}, sum[{{ part }}] * p.scale);
{% endfor %}
}
