{# Layer, RMS, instance and group normalization. The variance is taken around the mean, in a second sweep. #}
{% from "rows.wgsl" import across_lanes, begin_row, each with context %}
{{ across_lanes("sum_of", "f32", "a + b", lanes) }}
{% if "skip" in slots %}
fn value_at(i: i32) -> f32 { return {{ "round_to_f16" if slots.x.dtype == "float16" }}(read_x(i) + read_skip(i)); }
{% else %}
fn value_at(i: i32) -> f32 { return read_x(i); }
{% endif %}
{{ begin_row(lanes) }}
    var mean = 0.0;
{% if center %}
    {{ each(lanes) }} { mean += value_at(first + j); }
    mean = sum_of(mean, lane) / f32(p.length);
{% endif %}

    var squares = 0.0;
    {{ each(lanes) }} {
        let centered = value_at(first + j) - mean;
        squares += centered * centered;
    }
    let inverse = 1.0 / sqrt(sum_of(squares, lane) / f32(p.length) + p.epsilon);

    {{ each(lanes) }} {
        let at = {{ "(first + j) / p.repeat % p.period" if per_channel else "j" }};
        let value = value_at(first + j);
{% if "total" in slots %}
        write_total(first + j, value);
{% endif %}
        write_y(first + j, (value - mean) * inverse * read_scale(at){{ " + read_bias(at)" if "bias" in slots }});
    }
{% for name in ("mean", "inverse") if name in slots %}
    if (lane == 0) { write_{{ name }}(row, {{ name }}); }
{% endfor %}
}
