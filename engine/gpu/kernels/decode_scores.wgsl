{# The scores of one query for each head. A thread takes one key, for several heads that share it. #}
{% include "decode_keys.wgsl" %}

fn run(group: i32, lane: i32) {
    let row = group / p.key_blocks * {{ members }};
    let key = group % p.key_blocks * {{ shader.workgroup }} + lane;
    let window = window_of(row);
    if (key < window.first || key >= window.end) { return; }

    let key_row = (row / p.group_size * p.capacity + key) * p.quads;
{% for m in range(members) %}
    var products{{ m }} = vec4(0.0);
{% endfor %}
    for (var first = 0; first < p.quads; first += {{ unrolled }}) {
{% for j in range(unrolled) %}
        let k{{ j }} = read_keys(key_row + first + {{ j }});
    {% for m in range(members) %}
        products{{ m }} += read_q((row + {{ m }}) * p.quads + first + {{ j }}) * k{{ j }};
    {% endfor %}
{% endfor %}
    }
{% for m in range(members) %}
    var score{{ m }} = dot(products{{ m }}, vec4(1.0)) * p.scale;
    {% if capped %}
    score{{ m }} = p.softcap * hyperbolic_tangent(score{{ m }} / p.softcap);
    {% endif %}
    {% if "bias" in slots %}
    score{{ m }} += read_bias(row / p.heads * p.bias_stride0 + (row + {{ m }}) % p.heads * p.bias_stride1 + key);
    {% endif %}
    write_scores((row + {{ m }}) * p.row_length + key, score{{ m }});
{% endfor %}
}
