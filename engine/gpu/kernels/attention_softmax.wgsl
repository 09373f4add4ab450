{# The softmax between attention's two GEMMs, which masks the scores as it reads them. #}
{% from "rows.wgsl" import across_lanes, begin_row, each with context %}
{% include "attention_mask.wgsl" %}

{{ across_lanes("largest_of", "f32", "max(a, b)", lanes) }}
{{ across_lanes("sum_of", "f32", "a + b", lanes) }}
{{ begin_row(lanes) }}
    let window = window_of(row / p.queries, row % p.queries);
    var largest = LOWEST;
    {{ each(lanes) }} { largest = max(largest, masked(read_x(first + j), window, j)); }
    largest = largest_of(largest, lane);

    var total = 0.0;
    {{ each(lanes) }} { total += weight_of(masked(read_x(first + j), window, j), largest); }
    total = with_sink(sum_of(total, lane), largest, row / p.queries);

    {{ each(lanes) }} {
        write_y(first + j, normalized(weight_of(masked(read_x(first + j), window, j), largest), total));
    }
}
