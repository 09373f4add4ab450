{# One thread per output element: for ConvTranspose, and for groups too narrow to fill a tile. Without weights, x holds
   each tap's products already, as [sample, channel, tap, pixel], and they are only gathered and summed. #}
{% from "window.wgsl" import each_tap, locate %}
{% include "epilogue.wgsl" %}

fn run(i: i32) {
    {{ locate(rank) }}
    let first = sample * p.x_sample_stride + channel / p.width * p.depth * p.x_channel_stride;
{% if transposed %}
    let first_filter = channel / p.width * p.depth * p.width + channel % p.width;
    let filter_step = p.width;
{% else %}
    let first_filter = channel * p.depth;
    let filter_step = 1;
{% endif %}
    var sum = {{ sum_type }}();
{% call each_tap(rank, transposed) %}
    {% if "w" not in slots %}
        sum += read_x(((sample * p.channels + channel) * p.taps + tap) * p.x_channel_stride + at);
    {% elif depthwise %}
        sum += read_x(first + at) * read_w(first_filter * p.taps + tap);
    {% else %}
        for (var c = 0; c < p.depth; c++) {
            sum += read_x(first + c * p.x_channel_stride + at) * read_w((first_filter + c * filter_step) * p.taps + tap);
        }
    {% endif %}
{% endcall %}
    finish(i, channel, sum);
}
