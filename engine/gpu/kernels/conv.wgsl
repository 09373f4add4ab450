{# Convolution as an implicit GEMM: m counts output pixels, k input channels and taps, and a batch is a group. #}
{% extends "gemm.wgsl" %}
{% block layout %}
{% from "coordinates.wgsl" import split %}
{% set T = sum_type %}
fn first_pixel(group: i32, m: i32) -> i32 {
    return m / p.pixels * p.x_sample_stride + group * p.depth * p.x_channel_stride;
}

{% if pointwise %}
fn row_at(group: i32, m: i32) -> i32 { return first_pixel(group, m) + m % p.pixels * p.x_pixel_stride; }
fn cursor_at(k: i32) -> i32 { return k * p.x_channel_stride; }
fn advanced(cursor: i32) -> i32 { return cursor + p.x_channel_stride; }
fn load_a(row: i32, cursor: i32) -> {{ T }} { return read_a(row + cursor); }
{% else %}
{% from "window.wgsl" import flat %}
// A row is a window's corner, and a cursor a tap's distance from it, each per axis and as an offset into the input.
struct Place {
    offset: i32,
{% for axis in range(rank) %}
    x{{ axis }}: i32,
{% endfor %}
}

fn row_at(group: i32, m: i32) -> Place {
    {{ split("m % p.pixels", rank) }}
{% for axis in range(rank) %}
    let x{{ axis }} = c{{ axis }} * p.stride{{ axis }} - p.before{{ axis }};
{% endfor %}
    return Place(first_pixel(group, m) + {{ flat(rank, "x", "x_size") }} * p.x_pixel_stride{% for axis in range(rank) %}, x{{ axis }}{% endfor %});
}

fn cursor_at(k: i32) -> Place {
    {{ split("k % p.taps", rank, "kernel") }}
{% for axis in range(rank) %}
    let x{{ axis }} = c{{ axis }} * p.dilation{{ axis }};
{% endfor %}
    return Place(k / p.taps * p.x_channel_stride + {{ flat(rank, "x", "x_size") }} * p.x_pixel_stride{% for axis in range(rank) %}, x{{ axis }}{% endfor %});
}

fn advanced(cursor: Place) -> Place {
    var next = cursor;
    var carry = 1;
    var step = p.x_pixel_stride;
{% for axis in range(rank - 1, -1, -1) %}
    next.x{{ axis }} += carry * p.dilation{{ axis }};
    carry = i32(next.x{{ axis }} == p.kernel{{ axis }} * p.dilation{{ axis }});
    next.x{{ axis }} *= 1 - carry;
    next.offset += (next.x{{ axis }} - cursor.x{{ axis }}) * step;
    step *= p.x_size{{ axis }};
{% endfor %}
    next.offset += carry * p.x_channel_stride;
    return next;
}

fn load_a(row: Place, cursor: Place) -> {{ T }} {
    let inside = {% for axis in range(rank) %}{{ " & " if axis }}(u32(row.x{{ axis }} + cursor.x{{ axis }}) < u32(p.x_size{{ axis }})){% endfor %};
    return select({{ T }}(), read_a(select(0, row.offset + cursor.offset, inside)), inside);
}
{% endif %}

fn b_base(group: i32) -> i32 { return group * p.b_matrix_stride; }
fn output_row(group: i32, m: i32) -> i32 {
    return m / p.pixels * p.y_sample_stride + group * p.columns_per_batch * p.y_n_stride + m % p.pixels * p.y_pixel_stride;
}
{% endblock %}
