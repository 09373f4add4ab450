{# A GEMM whose tiles pass through workgroup memory, 16 steps along k at a time. The workgroup is a square of
   `side` × `side` lanes, and a lane's rows lie `side` apart. The steps are unrolled here, since the counter that naga
   adds to every loop keeps drivers from doing it. #}
{% from "gemm_sums.wgsl" import declare_sums, locate_tile, multiply_add, subtract_zero_points with context %}
{% set T = sum_type %}
{% set side = tiling.row_lanes %}
{# The square of lanes loads `side` steps at once, from each of these on. #}
{% set rounds = range(0, 16, side) %}
{# If A comes in vectors, four lanes load the 16 steps of a row, and the square loads rows from each of these on. #}
{% set first_rows = range(0, tiling.tile_rows, tiling.lanes // 4) %}

// naga clamps each index that is not a constant. With nested arrays, all of a lane's reads share one clamp.
// A spare vector in each line puts neighbouring lines into different banks.
alias Square = array<array<vec4<{{ T }}>, {{ side + 1 }}>, {{ side }}>;
{% if slots.a.vector %}
// [load][a lane's row in it][row lane][k / 4]: a vector holds four steps of one row.
var<workgroup> a_tile: array<array<array<array<vec4<{{ T }}>, 4>, {{ side }}>, {{ side // 4 }}>, {{ first_rows | length }}>;
{% else %}
// [a lane's row / 4][round][k][row lane]: a vector holds one step of four rows.
var<workgroup> a_tile: array<array<Square, {{ rounds | length }}>, {{ tiling.rows // 4 }}>;
{% endif %}
// [round][k][quad]
var<workgroup> b_tile: array<Square, {{ rounds | length }}>;

// A lane's place in the square. Neighbouring lanes differ in x if `along_x`, and else in y. Each access takes the
// direction in which its tensor is contiguous, so that neighbours touch neighbouring addresses.
fn place(lane: i32, along_x: bool) -> vec2<i32> {
    let both = vec2(lane % {{ side }}, lane / {{ side }});
    // This clamp changes nothing. It lets drivers drop the ones that naga puts into the loop.
    return vec2<i32>(min(vec2<u32>(select(both.yx, both, along_x)), vec2({{ side - 1 }}u)));
}

fn run(group: i32, lane: i32) {
{{ locate_tile() }}
    let quad_lane = place(lane, true).x;
    let row_lane = place(lane, true).y;
    let quad = first_quad + quad_lane;
{{ declare_sums() }}
    // What this lane loads: x is its step along k, and y its row or its quad.
{% if slots.a.vector %}
    let a_place = vec2(lane % 4 * 4, lane / 4);
    let a_index = min(vec3<u32>(vec3(a_place.y / {{ side }}, a_place.y % {{ side }}, lane % 4)), vec3({{ side // 4 - 1 }}u, {{ side - 1 }}u, 3u));
    {% for r in first_rows %}
    let row{{ r }} = row_at(batch, min(first_m + a_place.y + {{ r }}, p.m - 1));
    {% endfor %}
{% else %}
    let a_place = place(lane, a_runs_along_k());
    {% for r in range(tiling.rows) %}
    let row{{ r }} = row_at(batch, min(first_m + a_place.y + {{ r * side }}, p.m - 1));
    {% endfor %}
{% endif %}
    let b_place = place(lane, p.b_n_stride != 1);
    let b_column = column_at(base, first_quad + b_place.y);

    let end = uniform_value(end_k, lane);
    let last = end - 1;
    for (var k = uniform_value(first_k, lane); k < end; k += 16) {
        // Loads past the end are clamped and then replaced, so that none waits behind a branch.
        let zero = vec4<{{ T }}>();
{% if slots.a.vector %}
        let a_k = k + a_place.x;
        let cursor = cursor_at(min(a_k, end - 4));
    {% for r in first_rows %}
        let a_loaded{{ r }} = load_a(row{{ r }}, cursor);
    {% endfor %}
{% endif %}
{% for j in rounds %}
    {% if not slots.a.vector %}
        let a_k{{ j }} = k + a_place.x + {{ j }};
        let cursor{{ j }} = cursor_at(min(a_k{{ j }}, last));
        {% for i in range(tiling.rows // 4) %}
        let a_loaded{{ j }}_{{ i }} = vec4({% for r in range(4 * i, 4 * i + 4) %}load_a(row{{ r }}, cursor{{ j }}), {% endfor %});
        {% endfor %}
    {% endif %}
        let b_k{{ j }} = k + b_place.x + {{ j }};
        let b_loaded{{ j }} = load_b(b_column, min(b_k{{ j }}, last));
{% endfor %}
{% for r in first_rows if slots.a.vector %}
        a_tile[{{ loop.index0 }}][a_index.x][a_index.y][a_index.z] = select(zero, a_loaded{{ r }}, a_k < end);
{% endfor %}
{% for j in rounds %}
    {% for i in range(tiling.rows // 4) if not slots.a.vector %}
        a_tile[{{ i }}][{{ j // side }}][a_place.x][a_place.y] = select(zero, a_loaded{{ j }}_{{ i }}, a_k{{ j }} < end);
    {% endfor %}
        b_tile[{{ j // side }}][b_place.x][b_place.y] = select(zero, b_loaded{{ j }}, b_k{{ j }} < end);
{% endfor %}
        workgroupBarrier();
{% for j in range(16) %}
        let b{{ j }} = b_tile[{{ j // side }}][{{ j % side }}][quad_lane];
    {% if not slots.a.vector %}
        {% for i in range(tiling.rows // 4) %}
        let a{{ j }}_{{ i }} = a_tile[{{ i }}][{{ j // side }}][{{ j % side }}][row_lane];
        {% endfor %}
    {% elif j % 4 == 0 %}
        {% for r in range(tiling.rows) %}
        let a{{ j // 4 }}_{{ r }} = a_tile[{{ r // (side // 4) }}][{{ r % (side // 4) }}][row_lane][{{ j // 4 }}];
        {% endfor %}
    {% endif %}
    {% for r in range(tiling.rows) %}
        {% set a = "a%d_%d[%d]" % ((j // 4, r, j % 4) if slots.a.vector else (j, r // 4, r % 4)) %}
        {{ multiply_add(r, 0, a, "b%d" % j) }}
    {% endfor %}
{% endfor %}
        workgroupBarrier();
    }
{{ subtract_zero_points("part == 0") }}
    // The sums go back through B's tile, one for each lane at a time, and are stored in the result's own order.
    // In loops, so that the epilogue is compiled once.
    let y_place = place(lane, p.y_n_stride == 1);
    for (var r = 0; r < {{ tiling.rows }}; r++) {
        b_tile[0][row_lane][quad_lane] = sum0_0;
{% for r in range(1, tiling.rows) %}
        sum{{ r - 1 }}_0 = sum{{ r }}_0;
{% endfor %}
        workgroupBarrier();
        let m = first_m + r * {{ side }} + y_place.y;
        let row = part * p.part_stride + output_row(batch, m);
        let columns = select(0, min(p.n - 4 * first_quad, {{ 4 * side }}), m < p.m);
        for (var column = y_place.x; column < columns; column += {{ side }}) {
            let n = p.first_n + 4 * first_quad + column;
            let sum = b_tile[0][y_place.y][column >> 2u][column & 3];
            finish(row + n * p.y_n_stride, batch * p.columns_per_batch + n, sum);
        }
        workgroupBarrier();
    }
}
