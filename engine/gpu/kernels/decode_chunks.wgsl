{# Sums the values of one chunk of keys, weighted by their scores. A thread takes four columns, for several heads that
   share the values. Each head's part is its sums, followed by one vector with its largest score and its total weight. #}
{% include "decode_keys.wgsl" %}

fn run(group: i32, lane: i32) {
    let quad = group % p.quad_blocks * {{ shader.workgroup }} + lane;
    let chunk = group / p.quad_blocks % p.chunks;
    let row = group / p.quad_blocks / p.chunks * {{ members }};
    let window = window_of(row);
    let start = chunk_start(window, chunk);
    let end = min(start + chunk_length(window), window.end);
    if (start >= end || quad >= p.quads) { return; }

    let first_value = row / p.group_size * p.capacity * p.quads + quad;
{% for m in range(members) %}
    var largest{{ m }} = LOWEST;
    var totals{{ m }} = vec4(0.0);
    var sum{{ m }} = vec4(0.0);
{% endfor %}
    for (var key = start; key < end; key += 4) {
        let keys = key + vec4(0, 1, 2, 3);
        let inside = clamp(keys, vec4(window.first), vec4(end - 1));
        let visible = inside == keys;
{% for j in range(4) %}
        let v{{ j }} = select(vec4(0.0), read_values(first_value + inside[{{ j }}] * p.quads), visible[{{ j }}]);
{% endfor %}
{% for m in range(members) %}
        let scores{{ m }} = select(vec4(LOWEST), read_scores(((row + {{ m }}) * p.row_length + key) >> 2u), visible);
        let grown{{ m }} = max(max(max(scores{{ m }}.x, scores{{ m }}.y), max(scores{{ m }}.z, scores{{ m }}.w)), largest{{ m }});
        let rescale{{ m }} = weight_of(largest{{ m }}, grown{{ m }});
        let weights{{ m }} = select(
            vec4(0.0), vec4({% for j in range(4) %}weight_of(scores{{ m }}[{{ j }}], grown{{ m }}), {% endfor %}), visible);
        largest{{ m }} = grown{{ m }};
        totals{{ m }} = totals{{ m }} * rescale{{ m }} + weights{{ m }};
        sum{{ m }} = sum{{ m }} * rescale{{ m }}{% for j in range(4) %} + weights{{ m }}[{{ j }}] * v{{ j }}{% endfor %};
{% endfor %}
    }
{% for m in range(members) %}
    let part{{ m }} = ((row + {{ m }}) * p.chunks + chunk) * (p.quads + 1);
    write_parts(part{{ m }} + quad, sum{{ m }});
    if (quad == 0) { write_parts(part{{ m }} + p.quads, vec4(largest{{ m }}, dot(totals{{ m }}, vec4(1.0)), 0.0, 0.0)); }
{% endfor %}
}
