{# How attention turns scores into weights, without ever raising a large score to its power. #}
{% include "math.wgsl" %}

// A running maximum starts here and not at −∞, so that subtracting it from a hidden score gives no NaN.
const LOWEST = -0x1.fffffep127f;

fn weight_of(score: f32, largest: f32) -> f32 { return exponential(opaque(score - largest)); }

// A sink is a score that has no value. Its weight stops short of infinity, where the others count for nothing anyway.
fn weight_of_sink(sink: f32, largest: f32) -> f32 { return weight_of(sink, max(largest, sink - 80.0)); }

// A weight, or a weighted sum, as a share of its row's total weight.
fn normalized(part: f32, total: f32) -> f32 {
    let if_empty = {{ "not_a_number()" if zeroed_rows == "none" else "0.0" }};
    let share = select(part / total, if_empty, is_zero(total));
    return select(share, {{ "0.0" if zeroed_rows == "all" else "total" }}, is_nan(total));
}
