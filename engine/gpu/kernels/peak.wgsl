{# Measures peak compute with independent chains of multiply-adds, or without `computes`, peak bandwidth with a copy. #}
fn run(i: i32) {
{% if computes %}
    let factor = read_x(0) + p.nearly_one;
    {% for chain in range(chains) %}
    var v{{ chain }} = vec4(0.0, 1.0, 2.0, 3.0) + f32(i + {{ 4 * chain }});
    {% endfor %}
    for (var round = 0; round < p.rounds; round++) {
    {% for _ in range(unrolled) %}
        {% for chain in range(chains) %}
        v{{ chain }} = fma(v{{ chain }}, factor, factor);
        {% endfor %}
    {% endfor %}
    }
    y_data[i] = {% for chain in range(chains) %}{{ " + " if chain }}v{{ chain }}{% endfor %};
{% else %}
    y_data[i] = read_x(i);
{% endif %}
}
