{# Flash attention for a card. 8 × 8 threads take 32 queries past 32 keys at a time, through workgroup memory.
   The thread (row, column) has the queries row + 8·r. It scores them against the keys column + 8·c, and sums the quads
   column + 8·c of their results. A vec4 of scores, weights or totals has one item for each of its four queries. #}
{% extends "flash_attention.wgsl" %}
{% block attend %}
{% set chunks = range(block_quads // 8) %}
// 32 rows of 8 quads. A ninth quad in each row keeps neighbouring rows in different memory banks.
var<workgroup> q_tile: array<vec4<f32>, 32 * 9>;
var<workgroup> kv_tile: array<vec4<f32>, 32 * 9>;
var<workgroup> weights: array<vec4<f32>, 32 * 8>;  // by key and row
var<workgroup> shares: array<vec4<f32>, 8 * 8>;  // each thread's part of a maximum or a total, by column and row
var<workgroup> loop_bounds: vec2<i32>;  // WGSL must know that all threads reach the same barriers

fn weights_of(scores: vec4<f32>, largest: vec4<f32>) -> vec4<f32> {
    return vec4({% for r in range(4) %}weight_of(scores[{{ r }}], largest[{{ r }}]), {% endfor %});
}

fn attend(batch: i32, first_query: i32, first_quad: i32, first_key: i32, end_key: i32, lane: i32) {
    let row = lane / 8;
    let column = lane % 8;
{% for r in range(4) %}
    let query{{ r }} = min(first_query + row + {{ 8 * r }}, p.queries - 1);
    let window{{ r }} = window_of(batch, query{{ r }});
    let q_row{{ r }} = batch_offset_q(batch) + query{{ r }} * p.q_stride0;
    {% for c in chunks %}
    var sum{{ r }}_{{ c }} = vec4(0.0);
    {% endfor %}
{% endfor %}
    var largest = vec4(LOWEST);
    var own_total = vec4(0.0);

    let k_base = batch_offset_k(batch);
    let v_base = batch_offset_v(batch);
    if (lane == 0) { loop_bounds = vec2(end_key - first_key, (p.depth + 3) / 4); }
    let bounds = workgroupUniformLoad(&loop_bounds);
    let key_count = bounds.x;
    let depth_quads = bounds.y;
    for (var done = 0; done < key_count; done += 32) {
        let tile_key = first_key + done;
        // The keys that this thread loads. Past the end it repeats the last one, which is hidden there.
        let loaded = min(tile_key + row + vec4(0, 8, 16, 24), vec4(end_key - 1));
{% for c in range(4) %}
        var scores{{ c }} = vec4(0.0);
{% endfor %}
        for (var first = 0; first < depth_quads; first += 8) {
            workgroupBarrier();
{% for r in range(4) %}
            q_tile[(row + {{ 8 * r }}) * 9 + column] = quad_of_q(q_row{{ r }}, first + column);
            kv_tile[(row + {{ 8 * r }}) * 9 + column] = quad_of_k(k_base + loaded[{{ r }}] * p.k_stride0, first + column);
{% endfor %}
            workgroupBarrier();
            for (var quad = 0; quad < 8; quad++) {
{% for r in range(4) %}
                let q{{ r }} = q_tile[(row + {{ 8 * r }}) * 9 + quad];
{% endfor %}
{% for c in range(4) %}
                let k{{ c }} = kv_tile[(column + {{ 8 * c }}) * 9 + quad];
    {% for part in "xyzw" %}
                scores{{ c }} += vec4(q0.{{ part }}, q1.{{ part }}, q2.{{ part }}, q3.{{ part }}) * k{{ c }}.{{ part }};
    {% endfor %}
{% endfor %}
            }
        }

{% for c in range(4) %}
        scores{{ c }} = vec4({% for r in range(4) %}masked(scores{{ c }}[{{ r }}] * p.scale, window{{ r }}, tile_key + column + {{ 8 * c }}), {% endfor %});
{% endfor %}
        shares[column * 8 + row] = max(max(scores0, scores1), max(scores2, scores3));
        workgroupBarrier();
        var grown = largest;
{% for other in range(8) %}
        grown = max(grown, shares[{{ 8 * other }} + row]);
{% endfor %}
        let rescale = weights_of(largest, grown);
        largest = grown;
        own_total *= rescale;
{% for c in range(4) %}
        let weights{{ c }} = weights_of(scores{{ c }}, largest);
        weights[(column + {{ 8 * c }}) * 8 + row] = weights{{ c }};
        own_total += weights{{ c }};
{% endfor %}

{% for c in chunks %}
    {% if not loop.first %}
        workgroupBarrier();
    {% endif %}
    {% for r in range(4) %}
        kv_tile[(row + {{ 8 * r }}) * 9 + column] = select(
            vec4(0.0), quad_of_v(v_base + loaded[{{ r }}] * p.v_stride0, first_quad + {{ 8 * c }} + column), tile_key + row + {{ 8 * r }} < end_key);
        sum{{ r }}_{{ c }} *= rescale[{{ r }}];
    {% endfor %}
        workgroupBarrier();
        for (var key = 0; key < 32; key += 4) {
    {% for j in range(4) %}
            let weight{{ j }} = weights[(key + {{ j }}) * 8 + row];
            let v{{ j }} = kv_tile[(key + {{ j }}) * 9 + column];
        {% for r in range(4) %}
            sum{{ r }}_{{ c }} += weight{{ j }}[{{ r }}] * v{{ j }};
        {% endfor %}
    {% endfor %}
        }
{% endfor %}
    }

    shares[column * 8 + row] = own_total;
    workgroupBarrier();
    var total = vec4(0.0);
{% for other in range(8) %}
    total += shares[{{ 8 * other }} + row];
{% endfor %}
    total = vec4({% for r in range(4) %}with_sink(total[{{ r }}], largest[{{ r }}], batch), {% endfor %});
    // A loop, so that the stores are compiled once.
    var sums = array({% for c in chunks %}{% for r in range(4) %}sum{{ r }}_{{ c }}, {% endfor %}{% endfor %});
    for (var j = 0; j < {{ 4 * chunks | length }}; j++) {
        store_quad(batch, first_query + row + 8 * (j % 4), first_quad + 8 * (j / 4) + column, sums[j], total[j % 4]);
    }
}
{% endblock %}
