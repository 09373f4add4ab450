{# Pads every axis at once, with a thread for each output element. #}
{% from "coordinates.wgsl" import split %}
// Where a position outside 0..size reads from, or -1 for the constant.
fn source(position: i32, size: i32) -> i32 {
{% if mode == "edge" %}
    return clamp(position, 0, size - 1);
{% elif mode == "wrap" %}
    return select(position % size, size - 1 - (-position - 1) % size, position < 0);
{% elif mode == "reflect" %}
    let period = max(2 * size - 2, 1);
    let folded = abs(position) % period;
    return min(folded, period - folded);
{% else %}
    return select(-1, position, position >= 0 && position < size);
{% endif %}
}

fn run(i: i32) {
    {{ split("i", rank) }}
    var at = 0;
    var inside = true;
{% for axis in range(rank) %}
    let before{{ axis }} = {{ "read_before(%d)" % axis if "before" in slots else "p.before%d" % axis }};
    let from{{ axis }} = source(c{{ axis }} - before{{ axis }}, p.x_size{{ axis }});
    at = at * p.x_size{{ axis }} + from{{ axis }};
    inside = inside && from{{ axis }} >= 0;
{% endfor %}
    write_y(i, select(read_fill(0), read_x(select(0, at, inside)), inside));
}
