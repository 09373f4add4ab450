{# Merges the chunks of one head into four columns of its result. #}
{% include "decode_keys.wgsl" %}

fn run(i: i32) {
    let row = i / p.quads;
    let window = window_of(row);
    let length = chunk_length(window);
    let chunks = (window.end - chunk_start(window, 0) + length - 1) / length;
    var largest = LOWEST;
    var total = 0.0;
    var sum = vec4(0.0);
    // Four at once, so that their loads wait for memory together.
    for (var chunk = 0; chunk < chunks; chunk += 4) {
{% for j in range(4) %}
        let part{{ j }} = (row * p.chunks + min(chunk + {{ j }}, chunks - 1)) * (p.quads + 1);
        let facts{{ j }} = read_parts(part{{ j }} + p.quads);
        let sum{{ j }} = read_parts(part{{ j }} + i % p.quads);
{% endfor %}
        let grown = max(max(max(facts0.x, facts1.x), max(facts2.x, facts3.x)), largest);
        let rescale = weight_of(largest, grown);
        largest = grown;
        total *= rescale;
        sum *= rescale;
{% for j in range(4) %}
        let weight{{ j }} = select(0.0, weight_of(facts{{ j }}.x, grown), chunk + {{ j }} < chunks);
        total += weight{{ j }} * facts{{ j }}.y;
        sum += weight{{ j }} * sum{{ j }};
{% endfor %}
    }
{% if "sinks" in slots %}
    total += weight_of_sink(read_sinks(row % p.heads), largest);
{% endif %}
    write_y(i, vec4({% for j in range(4) %}normalized(sum[{{ j }}], total), {% endfor %}));
}
