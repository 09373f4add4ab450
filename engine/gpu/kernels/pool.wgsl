{# Folds the window of one output element in each thread. #}
{% from "window.wgsl" import each_tap, locate %}
{% include "math.wgsl" %}

fn run(i: i32) {
    {{ locate(rank) }}
    let plane = sample * p.x_sample_stride + channel * p.x_channel_stride;
    var a = {{ start }};
    var count = 0;
{% call each_tap(rank) %}
        let x = read_x(plane + at);
        let b = {{ term }};
        a = {{ combine }};
        count++;
{% endcall %}
{% if counts_padding %}
    // What ceil_mode adds beyond the padding never counts.
    count = 1;
    {% for axis in range(rank) %}
    let room{{ axis }} = p.padded_size{{ axis }} - c{{ axis }} * p.stride{{ axis }};
    count *= min(p.kernel{{ axis }}, (room{{ axis }} + p.dilation{{ axis }} - 1) / p.dilation{{ axis }});
    {% endfor %}
{% endif %}
    write_y(i, {{ finish }});
}
