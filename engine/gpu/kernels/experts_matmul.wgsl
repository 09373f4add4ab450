{# One slot's row times `columns` columns of its expert's weights, which stay as the model stores them.
   A block shares one scale s and one zero point z, and Σ x·(q − z)·s is summed as s·Σ x·(q − z). #}
{% set per_byte = 8 // bits if bits else 1 %}
{% if bits %}
fn zero_point(expert: i32, column: i32, block: i32) -> f32 {
    {% if "zeros" in slots %}
    let at = u32(expert * p.zeros_per_expert + column * p.zeros_per_column + block);
    return f32(extractBits(read_zeros(i32(at / {{ per_byte }}u)), at % {{ per_byte }}u * {{ bits }}u, {{ bits }}u));
    {% else %}
    return {{ 2.0 ** (bits - 1) }};
    {% endif %}
}
{% endif %}

fn run(thread: i32) {
    let groups = (p.n + {{ columns - 1 }}) / {{ columns }};
    let slot = thread / groups;
    let first_column = thread % groups * {{ columns }};
    // Weights above the binding limit come in parts, each with some of the experts.
    let expert = read_chosen(slot) - p.first_expert;
    if (expert < 0 || expert >= p.experts) { return; }
    let steps = p.k / {{ step }};
    let steps_per_block = p.block_size / {{ step }};
    let blocks = p.k / p.block_size;
    let first_x = slot / p.slots_per_row * steps;
{% for c in range(columns) %}
    let column{{ c }} = min(first_column + {{ c }}, p.n - 1);
    let row{{ c }} = expert * p.n + column{{ c }};
    var sum{{ c }} = {{ "read_bias(row%d)" % c if "bias" in slots else "0.0" }};
{% endfor %}
    for (var block = 0; block < blocks; block++) {
{% for c in range(columns) %}
        var products{{ c }} = {{ "vec4(0.0)" if step > 1 else "0.0" }};
    {% if bits %}
        let zero{{ c }} = zero_point(expert, column{{ c }}, block);
    {% endif %}
{% endfor %}
        for (var at = block * steps_per_block; at < (block + 1) * steps_per_block; at++) {
{% if bits and step > 1 %}
    {% for quad in range(step // 4) %}
            let x{{ quad }} = read_x((first_x + at) * {{ step // 4 }} + {{ quad }});
    {% endfor %}
    {% for c in range(columns) %}
            let word{{ c }} = vec4(w_data[row{{ c }} * steps + at]);
        {% for quad in range(step // 4) %}
            {% set shifts = "(vec4(0u, 1u, 2u, 3u) + %du) * %du" % (4 * quad, bits) %}
            products{{ c }} += x{{ quad }} * (vec4<f32>(vec4<i32>((word{{ c }} >> ({{ shifts }})) & vec4({{ 2 ** bits - 1 }}u))) - zero{{ c }});
        {% endfor %}
    {% endfor %}
{% else %}
            let x = read_x(first_x + at);
    {% for c in range(columns) %}
        {% if bits %}
            let place{{ c }} = u32(row{{ c }} * steps + at);
            let byte{{ c }} = read_w(i32(place{{ c }} / {{ per_byte }}u));
            products{{ c }} += x * (f32(extractBits(byte{{ c }}, place{{ c }} % {{ per_byte }}u * {{ bits }}u, {{ bits }}u)) - zero{{ c }});
        {% else %}
            products{{ c }} += x * read_w(row{{ c }} * steps + at);
        {% endif %}
    {% endfor %}
{% endif %}
        }
{% for c in range(columns) %}
    {% set total = "dot(products%d, vec4(1.0))" % c if step > 1 else "products%d" % c %}
        sum{{ c }} += {{ total }}{{ " * read_scales(row%d * blocks + block)" % c if bits }};
{% endfor %}
    }
{% for c in range(columns) %}
    if (first_column + {{ c }} < p.n) { write_y(slot * p.n + column{{ c }}, sum{{ c }}); }
{% endfor %}
}
