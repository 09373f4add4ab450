{% from "coordinates.wgsl" import split %}
{% from "window.wgsl" import each_tap %}
{% include "math.wgsl" %}

fn run(i: i32) {
    let plane = i / p.pixels * p.x_pixels;
    {{ split("i % p.pixels", rank) }}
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
