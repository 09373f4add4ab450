{# One time step in one direction, with a thread per sample and unit. The input's projection is already made.
   A state holds the hidden values, then LSTM's cells. `extras` holds the recurrent biases, then the peepholes. #}
{% include "math.wgsl" %}

{% for expression in activations %}
fn activate{{ loop.index0 }}(x: f32) -> f32 { return {{ expression }}; }
{% endfor %}
fn limited(x: f32) -> f32 { return clip(x, -p.limit, p.limit); }

fn projected(sample: i32, gate: i32, unit: i32) -> f32 {
    return read_projected(p.first_projected + sample * p.sample_stride + gate * p.hidden + unit);
}

{% for source in ("state", "reset") if source in slots and not slots[source].writable %}
fn recalled_{{ source }}(sample: i32, gate: i32, unit: i32) -> f32 {
    let row = gate * p.hidden + unit;
    var sum = read_extras(row);
    for (var j = 0; j < p.hidden; j++) {
        sum += read_{{ source }}(sample * p.hidden + j) * read_r(p.first_r + row * p.hidden + j);
    }
    return sum;
}
{% endfor %}

fn gate(sample: i32, number: i32, unit: i32) -> f32 {
    return projected(sample, number, unit) + recalled_state(sample, number, unit);
}

fn run(i: i32) {
    let sample = i / p.hidden;
    let unit = i % p.hidden;
    let h = read_state(i);
{% if kind == "GRU reset" %}
    write_reset(i, h * activate0(limited(gate(sample, 1, unit))));
{% else %}
    let length = read_lengths(sample);
    let running = p.step < length;
    {% if kind == "RNN" %}
    let new_h = activate0(limited(gate(sample, 0, unit)));
    {% elif kind == "GRU" %}
    let update = activate0(limited(gate(sample, 0, unit)));
        {% if "reset" in slots %}
    let recalled = recalled_reset(sample, 2, unit);
        {% else %}
    let recalled = activate0(limited(gate(sample, 1, unit))) * recalled_state(sample, 2, unit);
        {% endif %}
    let new_h = (1.0 - update) * activate1(limited(projected(sample, 2, unit) + recalled)) + update * h;
    {% else %}
    let c = read_state(p.threads + i);
    let peepholes = 4 * p.hidden + unit;
    let into = activate0(limited(gate(sample, 0, unit) + read_extras(peepholes) * c));
    let forget = activate0(limited(gate(sample, 2, unit) + read_extras(peepholes + 2 * p.hidden) * c));
    let new_c = select(forget, 1.0 - into, p.input_forget != 0) * c + into * activate1(limited(gate(sample, 3, unit)));
    let out = activate0(limited(gate(sample, 1, unit) + read_extras(peepholes + p.hidden) * new_c));
    let new_h = out * activate2(new_c);
    write_next(p.threads + i, select(select(c, new_c, running), 0.0, length <= 0));
    {% endif %}
    write_next(i, select(select(h, new_h, running), 0.0, length <= 0));
    write_y(p.first_y + i, select(0.0, new_h, running));
{% endif %}
}
