{# Which keys each query sees, and what its scores become before the softmax. Every variant of attention includes it. #}
{% from "coordinates.wgsl" import split, offset %}
{% include "math.wgsl" %}

// A running maximum starts here and not at −∞, so that subtracting it from a hidden score gives no NaN.
const LOWEST = -0x1.fffffep127f;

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
    let valid = i32(read_lengths(batch_offset_lengths(batch)){{ ".x" if slots.lengths.value == WORD_PAIR }});
    position += valid;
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

fn weight_of(score: f32, largest: f32) -> f32 { return exponential(opaque(score - largest)); }

// A weight, or a weighted sum, as a share of its row's total weight.
fn normalized(part: f32, total: f32) -> f32 {
    let if_empty = {{ "not_a_number()" if zeroed_rows == "none" else "0.0" }};
    let share = select(part / total, if_empty, is_zero(total));
    return select(share, {{ "0.0" if zeroed_rows == "all" else "total" }}, is_nan(total));
}
