{# Flash attention (Dao et al. 2022): a workgroup takes a block of queries past all the keys that they see, and stores no
   score. It keeps each query's largest score, total weight and weighted sum, and rescales the last two whenever the
   first grows. A template that extends this defines `attend`. A quad is four neighbours along a row of Q, K or V. #}
{% include "attention_mask.wgsl" %}

{% for name, length in (("q", "p.depth"), ("k", "p.depth"), ("v", "p.width")) %}
// A quad of the row that starts at `row`, with zeros past the row's end.
fn quad_of_{{ name }}(row: i32, quad: i32) -> vec4<f32> {
    {% if slots[name].vector and whole_rows %}
    return read_{{ name }}((row >> 2u) + quad);
    {% elif slots[name].vector %}
    return select(vec4(0.0), read_{{ name }}((row >> 2u) + min(quad, ({{ length }} >> 2u) - 1)), 4 * quad < {{ length }});
    {% else %}
    let columns = 4 * quad + vec4(0, 1, 2, 3);
    let at = row + min(columns, vec4({{ length }} - 1)) * p.{{ name }}_stride1;
    let found = vec4(read_{{ name }}(at.x), read_{{ name }}(at.y), read_{{ name }}(at.z), read_{{ name }}(at.w));
    return select(vec4(0.0), found, columns < vec4({{ length }}));
    {% endif %}
}
{% endfor %}

fn store_quad(batch: i32, query: i32, quad: i32, sums: vec4<f32>, total: f32) {
    if (query >= p.queries) { return; }
    let row = batch_offset_y(batch) + query * p.y_stride0;
    for (var j = 0; j < 4 && 4 * quad + j < p.width; j++) {
        write_y(row + (4 * quad + j) * p.y_stride1, normalized(sums[j], total));
    }
}

{% block attend %}{% endblock %}

fn run(own_group: i32, lane: i32) {
    let group = p.first_group + own_group;
    let first_quad = group % p.column_blocks * {{ block_quads }};
    let first_query = group / p.column_blocks % p.query_blocks * {{ block_queries }};
    let batch = group / p.column_blocks / p.query_blocks;
    // No query of the block sees a key outside these.
    let first_key = window_of(batch, first_query).first;
    let end_key = window_of(batch, min(first_query + {{ block_queries }}, p.queries) - 1).end;
    attend(batch, first_query, first_quad, first_key, end_key, lane);
}
