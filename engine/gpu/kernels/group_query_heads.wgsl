{# Prepares the heads of GroupQueryAttention: norms and rotates Q and K, and puts K and V into their caches.
   A role is "q", "k" or "v". Its threads come after those of the role before, and p.ROLE_lanes of them share a row. #}
{% include "math.wgsl" %}

// Where a sequence's new rows start. A first prompt is padded at its end, and later tokens follow their own past.
fn start_of(batch: i32) -> i32 { return select(read_last(batch) + 1 - p.length, 0, p.is_first_prompt == 1); }

{% if "cos" in slots %}
fn angle_of(batch: i32, token: i32) -> i32 {
    {% if "positions" in slots %}
    let at = batch * p.position_stride0 + token * p.position_stride1;
    let given = read_positions(at){{ ".x" if slots.positions.value == WORD_PAIR }};
    let angle = i32(given) + token * p.position_step;
    {% else %}
    let angle = start_of(batch) + token;
    {% endif %}
    return {{ "checked(angle, p.angles)" if shader.checks_indices else "clamp(angle, 0, p.angles - 1)" }};
}
{% endif %}

{% for role, source, in_place in roles %}
{% set norm, past, target = role ~ "_norm", role ~ "_past", role ~ "_out" %}
fn element_of_{{ role }}(row: i32, column: i32, inverse: f32) -> f32 {
    return read_{{ source }}(row + column){{ " * inverse * read_%s(column)" % norm if norm in slots }};
}

fn prepare_{{ role }}(thread: i32) {
    let lane = thread % p.{{ role }}_lanes;
    let rest = thread / p.{{ role }}_lanes;
    let head = rest / p.{{ role }}_rows % p.{{ role }}_heads;
    let batch = rest / p.{{ role }}_rows / p.{{ role }}_heads;
    {% if role == "q" %}
    let token = rest % p.q_rows;
    let position = token;
    {% elif in_place %}
    let token = rest % p.{{ role }}_rows;
    let position = start_of(batch) + token;
    if (position < 0 || position >= p.capacity) { return; }
    {% else %}
    let position = rest % p.{{ role }}_rows;
        {% if windowed %}
    // Each cache lacks the positions before its first row.
    let evicted = max(read_last(batch) + 1 - p.capacity, 0);
    let token = evicted + position - start_of(batch);
    let past_row = evicted + position - max(start_of(batch) - p.capacity, 0);
        {% else %}
    let token = position - start_of(batch);
    let past_row = position;
        {% endif %}
    {% endif %}
    let matrix = batch * p.{{ role }}_heads + head;
    let out = (matrix * {{ "p.length" if role == "q" else "p.capacity" }} + position) * p.size;
    {% if role != "q" and not in_place %}
    // The new rows come after the past, and zeros after them.
    if (token < 0 || token >= p.length) {
        for (var column = lane; column < p.size; column += p.{{ role }}_lanes) {
            var kept = 0.0;
        {% if past in slots %}
            if (token < 0 && past_row < p.past) { kept = read_{{ past }}((matrix * p.past + past_row) * p.size + column); }
        {% endif %}
            write_{{ target }}(out + column, kept);
        }
        return;
    }
    {% endif %}

    let row = (batch * p.length + token) * p.{{ role }}_stride + p.{{ role }}_first + head * p.size;
    var inverse = 1.0;
    {% if norm in slots %}
    var squares = 0.0;
    for (var column = 0; column < p.size; column++) {
        let x = read_{{ source }}(row + column);
        squares += x * x;
    }
    inverse = 1.0 / sqrt(squares / f32(p.size) + p.{{ role }}_epsilon);
    {% endif %}
    for (var column = lane; column < p.size; column += p.{{ role }}_lanes) {
        var value = element_of_{{ role }}(row, column, inverse);
    {% if "cos" in slots and role != "v" %}
        if (column < 2 * p.pairs) {
        {% if interleaved %}
            let is_second = column % 2 == 1;
            let pair = column / 2;
            let partner = column ^ 1;
        {% else %}
            let is_second = column >= p.pairs;
            let pair = select(column, column - p.pairs, is_second);
            let partner = select(column + p.pairs, pair, is_second);
        {% endif %}
            let at = angle_of(batch, token) * p.pairs + pair;
            let turned = read_sin(at) * element_of_{{ role }}(row, partner, inverse);
            value = read_cos(at) * value + select(-turned, turned, is_second);
        }
    {% endif %}
        write_{{ target }}(out + column, value);
    }
}
{% endfor %}

fn run(i: i32) {
    var thread = i;
{% for role, _, _ in roles %}
    if (thread < p.{{ role }}_threads) {
        prepare_{{ role }}(thread);
        return;
    }
    thread -= p.{{ role }}_threads;
{% endfor %}
}
