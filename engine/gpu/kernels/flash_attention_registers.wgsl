{# Flash attention for a CPU. A thread keeps whole queries and their sums in variables, and takes one key at a time.
   All threads of a workgroup load the same elements of K and V, which a software driver then loads only once. #}
{% extends "flash_attention.wgsl" %}
{% block attend %}
{% set rows = range(block_queries // shader.workgroup) %}
fn attend(batch: i32, first_query: i32, first_quad: i32, first_key: i32, end_key: i32, lane: i32) {
{% for r in rows %}
    let query{{ r }} = min(first_query + {{ r * shader.workgroup }} + lane, p.queries - 1);
    let window{{ r }} = window_of(batch, query{{ r }});
    let q_row{{ r }} = batch_offset_q(batch) + query{{ r }} * p.q_stride0;
    {% for d in range(depth_quads) %}
    let q{{ r }}_{{ d }} = quad_of_q(q_row{{ r }}, {{ d }});
    {% endfor %}
    var largest{{ r }} = LOWEST;
    var total{{ r }} = 0.0;
    {% for c in range(block_quads) %}
    var sum{{ r }}_{{ c }} = vec4(0.0);
    {% endfor %}
{% endfor %}

    let k_base = batch_offset_k(batch);
    let v_base = batch_offset_v(batch);
    for (var key = first_key; key < end_key; key++) {
{% for r in rows %}
        var products{{ r }} = vec4(0.0);
{% endfor %}
{% for d in range(depth_quads) %}
        let k{{ d }} = quad_of_k(k_base + key * p.k_stride0, {{ d }});
    {% for r in rows %}
        products{{ r }} += q{{ r }}_{{ d }} * k{{ d }};
    {% endfor %}
{% endfor %}
{% for r in rows %}
        let score{{ r }} = masked(dot(products{{ r }}, vec4(1.0)) * p.scale, window{{ r }}, key);
        let grown{{ r }} = max(largest{{ r }}, score{{ r }});
        let rescale{{ r }} = weight_of(largest{{ r }}, grown{{ r }});
        let weight{{ r }} = weight_of(score{{ r }}, grown{{ r }});
        largest{{ r }} = grown{{ r }};
        total{{ r }} = total{{ r }} * rescale{{ r }} + weight{{ r }};
{% endfor %}
{% for c in range(block_quads) %}
        let v{{ c }} = quad_of_v(v_base + key * p.v_stride0, {{ c }});
    {% for r in rows %}
        sum{{ r }}_{{ c }} = sum{{ r }}_{{ c }} * rescale{{ r }} + weight{{ r }} * v{{ c }};
    {% endfor %}
{% endfor %}
    }

    // A loop, so that the stores are compiled once.
    var sums = array({% for r in rows %}{% for c in range(block_quads) %}sum{{ r }}_{{ c }}, {% endfor %}{% endfor %});
    var totals = array({% for r in rows %}with_sink(total{{ r }}, largest{{ r }}, batch), {% endfor %});
    for (var j = 0; j < {{ rows | length * block_quads }}; j++) {
        let r = j / {{ block_quads }};
        store_quad(batch, first_query + r * {{ shader.workgroup }} + lane, j % {{ block_quads }}, sums[j], totals[r]);
    }
}
{% endblock %}
