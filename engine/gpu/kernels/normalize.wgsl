{# Layer, RMS, instance and group normalization. The variance is taken around the mean, in a second sweep. #}
{% from "rows.wgsl" import across_lanes, begin_row, each with context %}
{{ across_lanes("sum_of", "f32", "a + b", lanes) }}
{{ begin_row(lanes) }}
    var mean = 0.0;
{% if center %}
    {{ each(lanes) }} { mean += read_x(first + j); }
    mean = sum_of(mean, lane) / f32(p.length);
{% endif %}

    var squares = 0.0;
    {{ each(lanes) }} {
        let centered = read_x(first + j) - mean;
        squares += centered * centered;
    }
    let inverse = 1.0 / sqrt(sum_of(squares, lane) / f32(p.length) + p.epsilon);

    {{ each(lanes) }} {
        let at = {{ "(first + j) / p.repeat % p.period" if per_channel else "j" }};
        write_y(first + j, (read_x(first + j) - mean) * inverse * read_scale(at){{ " + read_bias(at)" if "bias" in slots }});
    }
{% for name in ("mean", "inverse") if name in slots %}
    if (lane == 0) { write_{{ name }}(row, {{ name }}); }
{% endfor %}
}
