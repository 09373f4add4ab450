{# Folds each row into one value. With `position`, it finds where that value lies, for ArgMax and ArgMin. #}
{% from "rows.wgsl" import across_lanes, begin_row, each with context %}
{% include "math.wgsl" %}

{{ across_lanes("combined", type, combine, lanes) }}
{% if position is defined %}
{{ across_lanes("chosen", "i32", "max(a, b)" if position == "last" else "min(a, b)", lanes) }}
{% endif %}
{{ begin_row(lanes) }}
    var a = {{ start }};
    {{ each(lanes) }} {
        let x = {{ type }}(read_x(first + j * p.inner));
        let b = {{ term }};
        a = {{ combine }};
    }
    a = combined(a, lane);
{% if position is defined %}
    var found = {{ "0" if position == "last" else "p.length - 1" }};
    {{ each(lanes) }} {
        let x = {{ type }}(read_x(first + j * p.inner));
        if (x == a{{ " || is_nan(x)" if type == "f32" }}) { found = {{ "max" if position == "last" else "min" }}(found, j); }
    }
    found = chosen(found, lane);
    if (lane == 0) { write_y(row, {{ "vec2(u32(found), 0u)" if slots.y.value == WORD_PAIR else "i64(found)" }}); }
{% else %}
    if (lane == 0) { write_y(row, {{ slots.y.value }}({{ finish }})); }
{% endif %}
}
