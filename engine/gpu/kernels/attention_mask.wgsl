{# Which keys each query sees, and what its scores become before the softmax. Every variant of attention includes it. #}
{% from "coordinates.wgsl" import split, offset %}
{% include "attention_weights.wgsl" %}

{% for name in batched %}
fn batch_offset_{{ name }}(batch: i32) -> i32 {
    {{ split("batch", rank) }}
    return {{ offset(rank, name ~ "_batch") }};
}
{% endfor %}

// A query sees the keys from `first` up to `end`. Both grow with the query, and `first` may be past `end`.
struct Window { first: i32, end: i32, mask_at: i32 }

fn window_of(batch: i32, query: i32) -> Window {
    var position = p.first_position + query;
    var end = p.key_limit;
{% if "lengths" in slots %}
    let valid = i32(read_lengths(batch_offset_lengths(batch)){{ ".x" if slots.lengths.value == WORD_PAIR }}) + p.uncounted_keys;
    position += valid * p.lengths_move_queries;
    end = min(end, valid);
{% endif %}
    let mask_at = {{ "batch_offset_mask(batch) + query * p.mask_stride0" if "mask" in slots else "0" }};
    return Window(max(position - p.before, 0), min(position + p.after + 1, end), mask_at);
}

fn masked(scaled: f32, window: Window, key: i32) -> f32 {
    var score = {{ "p.softcap * hyperbolic_tangent(scaled / p.softcap)" if capped else "scaled" }};
{% if "mask" in slots %}
    let mask = read_mask(window.mask_at + min(key, p.key_limit - 1) * p.mask_stride1);
    {% if mode == "add" %}
    score += f32(mask);
    {% else %}
    score = select(p.fill, score, {{ "!" if mode == "drop" }}mask);
    {% endif %}
{% endif %}
    return opaque(select(-infinity(), score, (key >= window.first) & (key < window.end)));
}

// A row's total weight, with that of its head's sink.
fn with_sink(total: f32, largest: f32, batch: i32) -> f32 {
    return total{{ " + weight_of_sink(read_sinks(batch_offset_sinks(batch)), largest)" if "sinks" in slots }};
}
