{# DynamicQuantizeLinear's scale and zero point, from the range of all elements and zero. #}
{% from "rows.wgsl" import across_lanes, begin_row, each with context %}
{% include "floats.wgsl" %}

{{ across_lanes("lowest_of", "f32", "min(a, b)", lanes) }}
{{ across_lanes("highest_of", "f32", "max(a, b)", lanes) }}
{{ begin_row(lanes) }}
    var low = 0.0;
    var high = 0.0;
    {{ each(lanes) }} {
        low = min(low, read_x(j));
        high = max(high, read_x(j));
    }
    low = lowest_of(low, lane);
    high = highest_of(high, lane);
    if (lane == 0) {
        let scale = select(1.0, divide(high - low, p.steps), high > low);
        write_scale(0, scale);
        write_zero(0, u32(clamp(round(divide(-low, scale)), 0.0, p.steps)));
    }
}
