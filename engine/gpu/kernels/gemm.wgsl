{# A tiled GEMM, C[m, n] = Σ A[m, k] B[k, n] per batch. A template that extends this says where A, B and C lie:
   `row_at` and `cursor_at` prepare an m and a k for `load_a`, and `advanced` steps a cursor without dividing.
   A long sum is cut into p.parts, whose results lie p.part_stride apart. #}
{% from "gemm_sums.wgsl" import declare_sums, locate_tile, multiply_add, subtract_zero_points with context %}
{% from "rows.wgsl" import across_lanes with context %}
{% set T = sum_type %}
{% include "epilogue.wgsl" %}

// What one load of A gives: an element, or four along k.
alias A = {{ "vec4<%s>" % T if slots.a.vector else T }};
{% if packed_dot %}
{% include "gemm_int8.wgsl" %}
{% else %}
fn a_at(i: i32) -> A {
    let stored = read_a({{ "i >> 2u" if slots.a.vector else "i" }});
    return {{ "A(stored) - i32(read_a_zero(0))" if "a_zero" in slots else "stored" }};
}
fn a_padding() -> A { return A(); }
{% endif %}

{% block layout %}{% endblock %}

{% block load_b %}
// `column_at` prepares columns 4·quad to 4·quad + 3 for `load_b`. Past the last column, that may give anything.
struct Column {
    start: {{ "i32" if slots.b.vector else "vec4<i32>" }},
    step: i32,
}

{% if slots.b.vector %}
fn column_at(base: i32, quad: i32) -> Column {
    return Column(base / 4 + min(quad, (p.n - 1) / 4) * p.b_n_stride, p.b_k_stride / 4);
}
fn load_b(column: Column, k: i32) -> vec4<{{ sum_type }}> { return read_b(column.start + k * column.step); }
{% else %}
fn column_at(base: i32, quad: i32) -> Column {
    return Column(base + min(4 * quad + vec4(0, 1, 2, 3), vec4(p.n - 1)) * p.b_n_stride, p.b_k_stride);
}
fn load_b(column: Column, k: i32) -> vec4<{{ sum_type }}> {
    let at = column.start + k * column.step;
    return vec4(read_b(at.x), read_b(at.y), read_b(at.z), read_b(at.w));
}
{% endif %}
{% endblock %}

{% if tiling.shared %}
{% include "gemm_workgroup.wgsl" %}
{% else %}
fn store_quad(part: i32, batch: i32, m: i32, quad: i32, sums: vec4<{{ T }}>) {
    if (m >= p.m) { return; }
    let row = part * p.part_stride + output_row(batch, m);
    for (var j = 0; j < 4 && 4 * quad + j < p.n; j++) {
        let n = p.first_n + 4 * quad + j;
        finish(row + n * p.y_n_stride, batch * p.columns_per_batch + n, sums[j]);
    }
}

{% if tiling.k_lanes > 1 %}
{{ across_lanes("total_of", "vec4<%s>" % T, "a + b", tiling.lanes, tiling.quad_lanes) }}
{% endif %}
fn run(group: i32, lane: i32) {
{{ locate_tile() }}
    // This thread's rows and quads lie one lane count apart.
    let m = first_m + lane % {{ tiling.row_lanes }};
{% if tiling.k_lanes > 1 %}
    let quad = first_quad + lane % {{ tiling.quad_lanes }};
    let k_lane = lane / {{ tiling.quad_lanes }};
{% else %}
    let quad = first_quad{{ " + lane / %d" % tiling.row_lanes if tiling.quad_lanes > 1 }};
    let k_lane = 0;
{% endif %}
{{ declare_sums() }}
{% for r in range(tiling.rows) %}
    let row{{ r }} = row_at(batch, min(m + {{ r * tiling.row_lanes }}, p.m - 1));
{% endfor %}
{% for q in range(tiling.quads) %}
    let column{{ q }} = column_at(base, quad + {{ q * tiling.quad_lanes }});
{% endfor %}
{% block accumulate %}
{% if tiling.k_lanes > 1 %}
    {# Several steps at once, so that their loads wait for memory together. #}
    {% set steps = 4 // tiling.rows %}
    for (var k = first_k + k_lane; k < end_k; k += {{ steps * tiling.k_lanes }}) {
    {% for j in range(steps) %}
        let inside{{ j }} = k + {{ j * tiling.k_lanes }} < end_k;
        let k{{ j }} = min(k + {{ j * tiling.k_lanes }}, end_k - 1);
        let b{{ j }} = select(vec4<{{ sum_type }}>(), load_b(column0, k{{ j }}), inside{{ j }});
        let cursor{{ j }} = cursor_at(k{{ j }});
        {% for r in range(tiling.rows) %}
        let a{{ j }}_{{ r }} = select(A(), load_a(row{{ r }}, cursor{{ j }}), inside{{ j }});
        {{ multiply_add(r, 0, "a%d_%d" % (j, r), "b%d" % j) }}
        {% endfor %}
    {% endfor %}
    }
{% else %}
    var cursor = cursor_at(first_k);
    for (var k = first_k; k < end_k; k++) {
    {% for r in range(tiling.rows) %}
        let a{{ r }} = load_a(row{{ r }}, cursor);
    {% endfor %}
    {% for q in range(tiling.quads) %}
        let b{{ q }} = load_b(column{{ q }}, k);
        {% for r in range(tiling.rows) %}
        {{ multiply_add(r, q, "a%d" % r, "b%d" % q) }}
        {% endfor %}
    {% endfor %}
        cursor = advanced(cursor);
    }
{% endif %}
{% endblock %}
{{ subtract_zero_points("part == 0 && k_lane == 0") }}
{% if tiling.k_lanes > 1 %}
    // Each of the first lanes stores one row.
    var own = vec4<{{ T }}>();
    {% for r in range(tiling.rows) %}
    own = select(own, total_of(sum{{ r }}_0, lane), k_lane == {{ r }});
    {% endfor %}
    if (k_lane < {{ tiling.rows }}) { store_quad(part, batch, m + k_lane, quad, own); }
{% else %}
    // A loop, so that the epilogue is compiled once.
    var sums = array({% for r in range(tiling.rows) %}{% for q in range(tiling.quads) %}sum{{ r }}_{{ q }}, {% endfor %}{% endfor %});
    for (var j = 0; j < {{ tiling.rows * tiling.quads }}; j++) {
        let r = j / {{ tiling.quads }};
        let q = j % {{ tiling.quads }};
        store_quad(part, batch, m + r * {{ tiling.row_lanes }}, quad + q * {{ tiling.quad_lanes }}, sums[j]);
    }
{% endif %}
}
{% endif %}
