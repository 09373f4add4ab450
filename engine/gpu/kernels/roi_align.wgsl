{# RoiAlign: pools the interpolated samples of one bin of a box in each thread. #}
{% from "coordinates.wgsl" import split %}
{% include "math.wgsl" %}

// One bin along one axis. Of its `count` samples, only `taken` from `first` on can meet the image, which bounds the
// work for a box of any size.
struct Samples { start: f32, length: f32, count: f32, first: f32, taken: i32 }

fn samples_of(corner_at: i32, bin: i32, bins: i32, max_samples: i32) -> Samples {
    let low = opaque(read_rois(corner_at) * p.scale){{ " - 0.5" if half_pixel }};
    let high = opaque(read_rois(corner_at + 2) * p.scale){{ " - 0.5" if half_pixel }};
    let extent = opaque(high) - opaque(low);
    let length = divide({{ "extent" if half_pixel else "max(extent, 1.0)" }}, f32(bins));
    let start = low + f32(bin) * length;
    if (p.ratio > 0) { return Samples(start, length, f32(p.ratio), 0.0, p.ratio); }
    let count = max(ceil(length), 0.0);
    let first = select(0.0, max(floor((-1.0 - start) * count / length) - 1.0, 0.0), count > 0.0);
    return Samples(start, length, count, first, clamp(i32(min(count - first, 1e9)), 0, max_samples));
}

// The two pixels beside a sample, and their weights, which are 0 outside the image.
struct Taps { pixels: vec2<i32>, weights: vec2<f32> }

fn taps_of(samples: Samples, number: i32, size: i32) -> Taps {
    let position = samples.start + divide((samples.first + f32(number) + 0.5) * samples.length, samples.count);
    let inside = clamp(position, 0.0, f32(size - 1));
    let fraction = inside - floor(inside);
    let weights = select(vec2(0.0), vec2(1.0 - fraction, fraction), (position >= -1.0) & (position <= f32(size)));
    return Taps(clamp(i32(inside) + vec2(0, 1), vec2(0), vec2(size - 1)), weights);
}

fn run(i: i32) {
    {{ split("i", 4) }}
    let plane = checked(index_images(c0), p.x_size0) * p.x_size1 + c1;
    let rows = samples_of(4 * c0 + 1, c2, p.size2, p.max_samples0);
    let columns = samples_of(4 * c0, c3, p.size3, p.max_samples1);
    let count = rows.count * columns.count;
{% if takes_largest %}
    // A sample outside the image counts as 0.
    var found = select(-infinity(), 0.0, (f32(rows.taken * columns.taken) < count) | (count == 0.0));
{% else %}
    var found = 0.0;
{% endif %}
    for (var row = 0; row < rows.taken; row++) {
        let down = taps_of(rows, row, p.x_size2);
        let lines = (plane * p.x_size2 + down.pixels) * p.x_size3;
        for (var column = 0; column < columns.taken; column++) {
            let across = taps_of(columns, column, p.x_size3);
            let at = lines.xxyy + across.pixels.xyxy;
            let terms = vec4(read_x(at.x), read_x(at.y), read_x(at.z), read_x(at.w)) * down.weights.xxyy * across.weights.xyxy;
{% if takes_largest %}
            found = maximum(found, maximum(maximum(terms.x, terms.y), maximum(terms.z, terms.w)));
{% else %}
            found += dot(terms, vec4(1.0));
{% endif %}
        }
    }
    write_y(i, {{ "found" if takes_largest else "found / max(count, 1.0)" }});
}
