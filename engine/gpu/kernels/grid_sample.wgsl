{# Interpolates x at the positions that a grid gives, from −1 to 1 along each axis. #}
{% from "window.wgsl" import flat %}
{% include "floats.wgsl" %}

// Where a position along an axis of this size reads from. With zeros for padding, that may be outside.
fn padded(position: f32, size: f32) -> f32 {
{% if padding == "zeros" %}
    return position;
{% elif padding == "border" %}
    return clamp(position, 0.0, size - 1.0);
{% else %}
    // The mirrors stand at the corner pixels' centres, or else at the image's edges.
    let low = {{ "0.0" if align_corners else "-0.5" }};
    let span = max({{ "size - 1.0" if align_corners else "size" }}, 1.0);
    let distance = abs(position - low);
    let within_period = distance - 2.0 * span * floor(distance / (2.0 * span));
    return clamp(span - abs(within_period - span) + low, 0.0, size - 1.0);
{% endif %}
}

// The pixels along one axis, with -1 for those outside the image, and their weights.
struct Taps { pixels: vec4<i32>, weights: vec4<f32> }

fn taps_of(coordinate: f32, pixels: i32) -> Taps {
    let size = f32(pixels);
    // Each step rounds as on the CPU, since a tie decides which pixel is the nearest.
    let shifted = opaque(coordinate + 1.0);
    let position = {{ "opaque(0.5 * shifted * (size - 1.0))" if align_corners else "0.5 * opaque(opaque(shifted * size) - 1.0)" }};
{% if taps == 1 %}
    let sources = vec4(round(padded(position, size)));
    let weights = vec4(1.0);
{% elif taps == 2 %}
    let inside = padded(position, size);
    let fraction = inside - floor(inside);
    let sources = floor(inside) + vec4(0.0, 1.0, 0.0, 0.0);
    let weights = vec4(1.0 - fraction, fraction, 0.0, 0.0);
{% else %}
    // Cubic sampling pads each tap, where the others pad the position. Its coefficient is -0.75.
    let below = floor(position);
    let sources = round(vec4({% for step in range(-1, 3) %}padded(below + ({{ step }}.0), size), {% endfor %}));
    let d = abs(vec4(-1.0, 0.0, 1.0, 2.0) - (position - below));
    let near = (1.25 * d - 2.25) * d * d + 1.0;
    let far = -0.75 * (((d - 5.0) * d + 8.0) * d - 4.0);
    let weights = vec4(far.x, near.y, near.z, far.w);
{% endif %}
    let is_inside = (sources >= vec4(0.0)) & (sources < vec4(size));
    return Taps(select(vec4(-1), vec4<i32>(sources), is_inside), weights);
}

fn run(i: i32) {
    let plane = i / p.points;
    let point = plane / p.channels * p.points + i % p.points;
    // The grid lists the last axis first.
{% for axis in range(rank) %}
    let taps{{ axis }} = taps_of(read_grid(point * {{ rank }} + {{ rank - 1 - axis }}), p.x_size{{ axis }});
{% endfor %}
    let first = plane{% for axis in range(rank) %} * p.x_size{{ axis }}{% endfor %};
    var total = 0.0;
{% for axis in range(rank) %}
    for (var t{{ axis }} = 0; t{{ axis }} < {{ taps }}; t{{ axis }}++) {
        let x{{ axis }} = taps{{ axis }}.pixels[t{{ axis }}];
        if (x{{ axis }} < 0) { continue; }
{% endfor %}
        total += read_x(first + {{ flat(rank, "x", "x_size") }}){% for axis in range(rank) %} * taps{{ axis }}.weights[t{{ axis }}]{% endfor %};
    {{ "}" * rank }}
    write_y(i, total);
}
