{# Copies a tile of a matrix whose columns are contiguous in x, and whose rows are contiguous in y. #}
{% from "coordinates.wgsl" import split, offset %}
{% set at_once = shader.workgroup // side %}
// [column, row]. The spare element in each line puts the elements of one row into different banks.
var<workgroup> tile: array<{{ slots.x.value }}, {{ side * (side + 1) }}>;

fn run(group: i32, lane: i32) {
    let left = group % p.tiles_across * {{ side }};
    let top = group / p.tiles_across % p.tiles_down * {{ side }};
    {{ split("group / p.tiles_across / p.tiles_down", rank) }}
    let near = lane % {{ side }};
    let far = lane / {{ side }};

    // Reads past the edges are clamped, so that none waits behind a branch.
    let x_row = p.x_start + {{ offset(rank, "x_batch") }} + min(top + near, p.rows - 1);
{% for j in range(0, side, at_once) %}
    tile[(far + {{ j }}) * {{ side + 1 }} + near] = read_x(x_row + min(left + far + {{ j }}, p.columns - 1) * p.x_column_stride);
{% endfor %}
    workgroupBarrier();

    let y_column = p.y_start + {{ offset(rank, "y_batch") }} + left + near;
{% for j in range(0, side, at_once) %}
    if (left + near < p.columns && top + far + {{ j }} < p.rows) {
        write_y(y_column + (top + far + {{ j }}) * p.y_row_stride, tile[near * {{ side + 1 }} + far + {{ j }}]);
    }
{% endfor %}
}
