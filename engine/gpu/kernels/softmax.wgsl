{% from "rows.wgsl" import across_lanes, begin_row, each with context %}
{% from "coordinates.wgsl" import split, offset %}
{% include "math.wgsl" %}

// Attention masks its scores as they are read.
fn score(at: i32, mask_at: i32) -> f32 {
{% if "mask" not in slots %}
    return read_x(at);
{% elif masking == "add" %}
    return read_x(at) + read_mask(mask_at);
{% else %}
    return select(p.fill, read_x(at), {{ "!" if masking == "drop" }}read_mask(mask_at));
{% endif %}
}

{{ across_lanes("largest_of", "f32", "maximum(a, b)", lanes) }}
{{ across_lanes("sum_of", "f32", "a + b", lanes) }}
{{ begin_row(lanes) }}
{% if "mask" in slots %}
    {{ split("row", rank) }}
    let mask_row = {{ offset(rank, "mask_stride") }};
    let mask_step = p.mask_step;
{% else %}
    let mask_row = 0;
    let mask_step = 0;
{% endif %}
    var largest = -infinity();
    {{ each(lanes) }} { largest = maximum(largest, score(first + j * p.inner, mask_row + j * mask_step)); }
    largest = largest_of(largest, lane);

    // The largest terms, which are 1, are summed apart, so that logarithms near zero stay precise.
    var others = 0.0;
    var ones = 0.0;
    {{ each(lanes) }} {
        let shifted = score(first + j * p.inner, mask_row + j * mask_step) - largest;
        let is_largest = shifted == 0.0;
        others += select(exponential(shifted), 0.0, is_largest);
        ones += f32(is_largest);
    }
    let rest = sum_of(others, lane) + (sum_of(ones, lane) - 1.0);

    {{ each(lanes) }} {
        let at = first + j * p.inner;
        let shifted = score(at, mask_row + j * mask_step) - largest;
        let result = {{ "shifted - log1p(rest)" if logarithm else "exponential(shifted) / (1.0 + rest)" }};
        write_y(at, {{ "select(result, 0.0, is_nan(result))" if nan_to_zero is defined and nan_to_zero else "result" }});
    }
}
