{# Interpolates x where one tap of one channel lands for one output position. Outside the image lie zeros. #}
{% from "coordinates.wgsl" import split %}
{% from "window.wgsl" import flat, locate %}
fn run(i: i32) {
    {{ locate(rank) }}
    let x_channel = channel / p.taps;
    let tap = channel % p.taps;
    {{ split("tap", rank, "kernel", "t") }}
    let shared_tap = (sample * p.offset_groups + x_channel / p.group_channels) * p.taps + tap;
    let pixel = i % p.pixels;
{% for axis in range(rank) %}
    let undeformed{{ axis }} = c{{ axis }} * p.stride{{ axis }} + t{{ axis }} * p.dilation{{ axis }} - p.before{{ axis }};
    let position{{ axis }} = f32(undeformed{{ axis }}) + read_offset((shared_tap * {{ rank }} + {{ axis }}) * p.pixels + pixel);
    let below{{ axis }} = i32(clamp(floor(position{{ axis }}), -2.0, f32(p.x_size{{ axis }})));
    let fraction{{ axis }} = position{{ axis }} - floor(position{{ axis }});
{% endfor %}

    let plane = sample * p.x_sample_stride + x_channel * p.x_channel_stride;
    var total = 0.0;
{% for corner in range(2 ** rank) %}
    {
        var weight = 1.0;
        var inside = true;
    {% for axis in range(rank) %}
        {% set step = corner // 2 ** axis % 2 %}
        let x{{ axis }} = below{{ axis }} + {{ step }};
        weight *= {{ "" if step else "1.0 - " }}fraction{{ axis }};
        inside &= (x{{ axis }} >= 0) & (x{{ axis }} < p.x_size{{ axis }});
    {% endfor %}
        total += select(0.0, weight * read_x(select(0, plane + {{ flat(rank, "x", "x_size") }}, inside)), inside);
    }
{% endfor %}
    write_y(i, total{{ " * read_mask(shared_tap * p.pixels + pixel)" if "mask" in slots }});
}
