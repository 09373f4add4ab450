{# Softmax or its logarithm, in three sweeps over a row: for the largest element, the sum, and the result. #}
{% from "rows.wgsl" import across_lanes, begin_row, each with context %}
{% include "math.wgsl" %}

{{ across_lanes("largest_of", "f32", "maximum(a, b)", lanes) }}
{{ across_lanes("sum_of", "f32", "a + b", lanes) }}
{{ begin_row(lanes) }}
    var largest = -infinity();
    {{ each(lanes) }} { largest = maximum(largest, read_x(first + j * p.inner)); }
    largest = largest_of(largest, lane);

    // The largest terms, which are 1, are summed apart, so that logarithms near zero stay precise.
    var others = 0.0;
    var ones = 0.0;
    {{ each(lanes) }} {
        let shifted = read_x(first + j * p.inner) - largest;
        let is_largest = shifted == 0.0;
        others += select(exponential(shifted), 0.0, is_largest);
        ones += f32(is_largest);
    }
    let rest = sum_of(others, lane) + (sum_of(ones, lane) - 1.0);

    {{ each(lanes) }} {
        let at = first + j * p.inner;
        let shifted = read_x(at) - largest;
        write_y(at, {{ "shifted - log1p(rest)" if logarithm else "exponential(shifted) / (1.0 + rest)" }});
    }
}
