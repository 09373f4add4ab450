{# Gathers and scatters. `position` maps an element of the dense side to its place in the indexed tensor. #}
{% from "coordinates.wgsl" import split, offset %}
fn position(i: i32) -> i32 {
{% if form == "axis" %}
    {{ split("i", 3) }}
    // A table above the binding limit comes in parts, each with some of the rows.
    let row = checked(index_indices(c1), p.all_rows) - p.first_row;
    return select(-1, (c0 * p.rows + row) * p.size2 + c2, row >= 0 && row < p.rows);
{% elif form == "elements" %}
    {{ split("i", rank) }}
    return {{ offset(rank, "stride") }} + checked(index_indices(i), p.axis_size) * p.axis_stride;
{% else %}
    {{ split("i", 3) }}
    let first = (c0 * p.size1 + c1) * {{ rank }};
    var at = c0;
    {% for axis in range(rank) %}
    at = at * p.x_size{{ axis }} + checked(index_indices(first + {{ axis }}), p.x_size{{ axis }});
    {% endfor %}
    return at * p.size2 + c2;
{% endif %}
}

{% if "updates" in slots %}
{% include "math.wgsl" %}

// Updates that may meet in one place go through one thread in order, so there are no races.
fn run(thread: i32) {
    let first = thread / p.inner * p.serial * p.inner + thread % p.inner;
    for (var step = 0; step < p.serial; step++) {
        let i = first + step * p.inner;
        let at = position(i);
        let a = read_y(at);
        let b = read_updates(i);
        write_y(at, {{ combine }});
    }
}
{% else %}
fn run(i: i32) {
    let at = position(i);
    if (at >= 0) { write_y(i, read_x(at)); }
}
{% endif %}
