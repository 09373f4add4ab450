{# The steps of a mixture of experts around its matmuls. Each row has k slots, one for each expert that it chooses. #}
{% include "math.wgsl" %}

{% if stage == "route" %}
// Of equal scores the earlier expert wins, so the order has no ties.
fn is_ahead(score: f32, expert: i32, other_score: f32, other: i32) -> bool {
    return score > other_score || (score == other_score && expert < other);
}

fn run(row: i32) {
    let first = row * p.experts;
    var previous = -1;
    var top_score = 0.0;
    var total = 0.0;
    for (var slot = 0; slot < p.k; slot++) {
        let previous_score = read_scores(first + max(previous, 0));
        var best = -1;
        var best_score = 0.0;
        for (var expert = 0; expert < p.experts; expert++) {
            let score = read_scores(first + expert);
            let is_free = previous < 0 || is_ahead(previous_score, previous, score, expert);
            if (is_free && (best < 0 || score > best_score)) {
                best = expert;
                best_score = score;
            }
        }
        // Only a NaN among the scores leaves a slot without an expert.
        previous = max(best, 0);
        if (slot == 0) { top_score = best_score; }
    {% if "weights" in slots %}
        let share = read_weights(first + previous);
    {% else %}
        let share = exponential(best_score - top_score);
    {% endif %}
        total += share;
        write_chosen(row * p.k + slot, previous);
        write_shares(row * p.k + slot, share);
    }
    {% if not normalizes and "weights" in slots %}
    total = 1.0;
    {% elif "weights" not in slots %}
    var all_experts = 0.0;
    for (var expert = 0; expert < p.experts; expert++) {
        all_experts += exponential(read_scores(first + expert) - top_score);
    }
    total = {{ "or_nan(total, all_experts)" if normalizes else "all_experts" }};
    {% endif %}
    for (var slot = row * p.k; slot < (row + 1) * p.k; slot++) {
        write_shares(slot, or_nan(select(max(read_shares(slot) / total, 0.0), 0.0, total == 0.0), total));
    }
}
{% elif stage == "activate" %}
fn run(i: i32) {
    {% if fusion == 1 %}
    let gate = read_x(2 * i);
    let other = read_x(2 * i + 1);
    {% elif fusion == 2 %}
    let at = i + i / p.width * p.width;
    let gate = read_x(at);
    let other = read_x(at + p.width);
    {% else %}
    let gate = read_x(i);
    let other = {{ "read_linear(i)" if "linear" in slots else "1.0" }};
    {% endif %}
    {% if activation == "swiglu" %}
    let limited = minimum(gate, p.limit);
    write_y(i, limited * sigmoid(p.alpha * limited) * (clip(other, -p.limit, p.limit) + p.beta));
    {% elif activation == "silu" %}
    write_y(i, gate * sigmoid(gate) * other);
    {% elif activation in ("gelu", "geglu") %}
    write_y(i, gelu_tanh(gate) * other);
    {% elif activation == "relu" %}
    write_y(i, maximum(gate, 0.0) * other);
    {% else %}
    write_y(i, gate * other);
    {% endif %}
}
{% else %}
fn run(i: i32) {
    let row = i / p.width;
    var sum = 0.0;
    for (var slot = row * p.k; slot < (row + 1) * p.k; slot++) {
        sum += read_shares(slot) * read_x(slot * p.width + i % p.width);
    }
    write_y(i, sum);
}
{% endif %}
