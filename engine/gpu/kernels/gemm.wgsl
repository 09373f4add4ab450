{# A tiled GEMM, C[m, n] = Σ A[m, k] B[k, n] per batch. A template that extends this says where A, B and C lie:
   `row_at` and `cursor_at` prepare an m and a k for `load_a`, and `advanced` steps a cursor without dividing.
   A long sum is cut into p.parts, whose results lie p.part_stride apart. #}
{% set T = sum_type %}
{% include "epilogue.wgsl" %}

{% block layout %}{% endblock %}

{% block load_b %}
// Columns 4·quad to 4·quad + 3. Past the last column it may return anything.
fn load_b(base: i32, k: i32, quad: i32) -> vec4<{{ sum_type }}> {
{% if slots.b.vector %}
    return read_b(base / 4 + k * (p.b_k_stride / 4) + min(quad, (p.n - 1) / 4));
{% else %}
    let at = base + k * p.b_k_stride + min(4 * quad + vec4(0, 1, 2, 3), vec4(p.n - 1)) * p.b_n_stride;
    return vec4(read_b(at.x), read_b(at.y), read_b(at.z), read_b(at.w));
{% endif %}
}
{% endblock %}

fn store_quad(part: i32, batch: i32, m: i32, quad: i32, sums: vec4<{{ T }}>) {
    if (m >= p.m) { return; }
    let row = part * p.part_stride + output_row(batch, m);
    for (var j = 0; j < 4 && 4 * quad + j < p.n; j++) {
        let n = p.first_n + 4 * quad + j;
        finish(row + n * p.y_n_stride, batch * p.columns_per_batch + n, sums[j]);
    }
}

{% if tiling.shared %}
var<workgroup> a_tile: array<{{ T }}, 16 * 64>;
var<workgroup> b_tile: array<vec4<{{ T }}>, 16 * 16>;

{% endif %}
fn run(group: i32, lane: i32) {
    let first_quad = group % p.n_tiles * {{ tiling.tile_quads }};
    let first_m = group / p.n_tiles % p.m_tiles * {{ tiling.tile_rows }};
    let batch = group / p.n_tiles / p.m_tiles / p.parts;
    let part = group / p.n_tiles / p.m_tiles % p.parts;
    let first_k = part * p.part_depth;
    let end_k = min(first_k + p.part_depth, p.k);
    let base = b_base(batch);

    // This thread's rows and quads lie one lane count apart.
    let m = first_m + lane % {{ tiling.row_lanes }};
    let quad = first_quad{{ " + lane / %d" % tiling.row_lanes if tiling.quad_lanes > 1 }};
{% for r in range(tiling.rows) %}
    {% for q in range(tiling.quads) %}
    var sum{{ r }}_{{ q }} = vec4<{{ T }}>();
    {% endfor %}
{% endfor %}

{% if tiling.shared %}
    let loaded_row = row_at(batch, min(first_m + lane % 64, p.m - 1));
    for (var k = first_k; k < end_k; k += 16) {
        let a_k = k + lane / 64 * 4;
        var cursor = cursor_at(min(a_k, end_k - 1));
    {% for j in range(4) %}
        a_tile[(lane / 64 * 4 + {{ j }}) * 64 + lane % 64] = {{ T }}();
        if (a_k + {{ j }} < end_k) { a_tile[(lane / 64 * 4 + {{ j }}) * 64 + lane % 64] = load_a(loaded_row, cursor); }
        cursor = advanced(cursor);
    {% endfor %}
        b_tile[lane] = vec4<{{ T }}>();
        if (k + lane / 16 < end_k) { b_tile[lane] = load_b(base, k + lane / 16, first_quad + lane % 16); }
        workgroupBarrier();
        for (var j = 0; j < 16; j++) {
            let b = b_tile[j * 16 + lane / 16];
    {% for r in range(4) %}
            sum{{ r }}_0 += a_tile[j * 64 + {{ 16 * r }} + lane % 16] * b;
    {% endfor %}
        }
        workgroupBarrier();
    }
{% else %}
    {% for r in range(tiling.rows) %}
    let row{{ r }} = row_at(batch, min(m + {{ r * tiling.row_lanes }}, p.m - 1));
    {% endfor %}
    var cursor = cursor_at(first_k);
    for (var k = first_k; k < end_k; k++) {
    {% for r in range(tiling.rows) %}
        let a{{ r }} = load_a(row{{ r }}, cursor);
    {% endfor %}
    {% for q in range(tiling.quads) %}
        let b{{ q }} = load_b(base, k, quad + {{ q * tiling.quad_lanes }});
        {% for r in range(tiling.rows) %}
        sum{{ r }}_{{ q }} += a{{ r }} * b{{ q }};
        {% endfor %}
    {% endfor %}
        cursor = advanced(cursor);
    }
{% endif %}

    // A loop, so that the epilogue is compiled once.
    var sums = array({% for r in range(tiling.rows) %}{% for q in range(tiling.quads) %}sum{{ r }}_{{ q }}, {% endfor %}{% endfor %});
    for (var j = 0; j < {{ tiling.rows * tiling.quads }}; j++) {
        let r = j / {{ tiling.quads }};
        let q = j % {{ tiling.quads }};
        store_quad(part, batch, m + r * {{ tiling.row_lanes }}, quad + q * {{ tiling.quad_lanes }}, sums[j]);
    }
}
