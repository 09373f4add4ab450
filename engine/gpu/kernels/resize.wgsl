{# Sums each resized axis's taps, whose positions and weights the host has tabulated. A position of -1 is outside. #}
{% from "coordinates.wgsl" import split, offset %}
fn run(i: i32) {
    {{ split("i", rank) }}
    let base = {{ offset(rank, "kept_stride") }};
{% for axis in axes %}
    let row{{ axis }} = p.table{{ loop.index0 }} + c{{ axis }} * p.taps{{ loop.index0 }};
    if (read_sources(row{{ axis }}) < 0) {
        write_y(i, read_outside(0));
        return;
    }
{% endfor %}
{% if "weights" in slots %}
    var total = 0.0;
    {% for axis in axes %}
    for (var t{{ axis }} = row{{ axis }}; t{{ axis }} < row{{ axis }} + p.taps{{ loop.index0 }}; t{{ axis }}++) {
    {% endfor %}
        let at = base{% for axis in axes %} + read_sources(t{{ axis }}) * p.stride{{ axis }}{% endfor %};
        total += read_x(at){% for axis in axes %} * read_weights(t{{ axis }}){% endfor %};
    {{ "}" * axes | length }}
    write_y(i, total);
{% else %}
    write_y(i, read_x(base{% for axis in axes %} + read_sources(row{{ axis }}) * p.stride{{ axis }}{% endfor %}));
{% endif %}
}
