{# Each thread sums a strip of neighbouring outputs, which share most of their loads. A workgroup stays in one channel,
   so its lanes share each weight. #}
{% include "epilogue.wgsl" %}

fn run(group: i32, lane: i32) {
    let sample = group / p.groups_per_plane / p.channels;
    let channel = group / p.groups_per_plane % p.channels;
    let strip = group % p.groups_per_plane * {{ shader.workgroup }} + lane;
    let row = strip / p.strips_per_row;
    let column = strip % p.strips_per_row * {{ length }};
    let plane = sample * p.x_sample_stride + channel / p.width * p.x_channel_stride;
    let left = column * {{ step }} - p.before1;
{% for j in range(length) %}
    var sum{{ j }} = {{ sum_type }}();
{% endfor %}
    for (var t = 0; t < p.kernel0; t++) {
        let y = row * p.stride0 + t * p.dilation0 - p.before0;
        let first = plane + (y * p.x_size1 + left) * p.x_pixel_stride;
        let room = select(0u, u32(p.x_size1), u32(y) < u32(p.x_size0));
{% for j in range((length - 1) * step + taps) %}
        let inside{{ j }} = u32(left + {{ j }}) < room;
        let x{{ j }} = select({{ sum_type }}(), read_x(select(0, first + {{ j }} * p.x_pixel_stride, inside{{ j }})), inside{{ j }});
{% endfor %}
{% for tap in range(taps) %}
        let w{{ tap }} = read_w((channel * p.kernel0 + t) * {{ taps }} + {{ tap }});
    {% for j in range(length) %}
        sum{{ j }} += x{{ j * step + tap }} * w{{ tap }};
    {% endfor %}
{% endfor %}
    }

    // A loop, so that the epilogue is compiled once.
    var sums = array({% for j in range(length) %}sum{{ j }}, {% endfor %});
    let start = sample * p.y_sample_stride + channel * p.y_channel_stride + (row * p.size1 + column) * p.y_pixel_stride;
    for (var j = 0; j < {{ length }}; j++) {
        if (row < p.size0 && column + j < p.size1) { finish(start + j * p.y_pixel_stride, channel, sums[j]); }
    }
}
