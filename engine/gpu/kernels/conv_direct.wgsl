{# One thread per output element: for ConvTranspose, and for groups too narrow to fill a tile. #}
{% from "coordinates.wgsl" import split %}
{% from "window.wgsl" import each_tap %}
{% include "epilogue.wgsl" %}

fn run(i: i32) {
    let plane = i / p.pixels;
    let channel = plane % (p.groups * p.width);
    let first_plane = plane / p.width * p.depth;
    {{ split("i % p.pixels", rank) }}
{% if transposed %}
    let first_filter = channel / p.width * p.depth * p.width + channel % p.width;
    let filter_step = p.width;
{% else %}
    let first_filter = channel * p.depth;
    let filter_step = 1;
{% endif %}
    var sum = {{ slots.y.value }}();
{% call each_tap(rank, transposed) %}
    {% if depthwise %}
        sum += read_x(first_plane * p.x_pixels + at) * read_w(first_filter * p.taps + tap);
    {% else %}
        for (var c = 0; c < p.depth; c++) {
            sum += read_x((first_plane + c) * p.x_pixels + at) * read_w((first_filter + c * filter_step) * p.taps + tap);
        }
    {% endif %}
{% endcall %}
    finish(i, channel, sum);
}
