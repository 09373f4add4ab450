{# Copies a box of elements, with any strides on both sides. #}
{% from "coordinates.wgsl" import split, offset %}
fn run(i: i32) {
    {{ split("i", rank) }}
    let x_start = {{ "read_start(0)" if "start" in slots else "p.x_start" }};
    write_y(p.y_start + {{ offset(rank, "y_stride") }}, read_x(x_start + {{ offset(rank, "x_stride") }}));
}
