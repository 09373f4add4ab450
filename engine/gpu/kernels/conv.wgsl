{# Convolution as an implicit GEMM: m counts output pixels, k input channels and taps, and a batch is a group.
   Along k the taps change fastest, or with `by_tap` the channels, which are contiguous if x has them last. #}
{% extends "gemm.wgsl" %}
{% block layout %}
{% from "coordinates.wgsl" import split %}
// Without signs, a division takes half the instructions.
fn sample_of(m: i32) -> i32 { return i32(u32(m) / u32(p.pixels)); }
fn pixel_of(m: i32) -> i32 { return m - sample_of(m) * p.pixels; }
fn first_pixel(group: i32, m: i32) -> i32 {
    return sample_of(m) * p.x_sample_stride + group * p.depth * p.x_channel_stride;
}

{% if pointwise %}
fn row_at(group: i32, m: i32) -> i32 { return first_pixel(group, m) + pixel_of(m) * p.x_pixel_stride; }
fn cursor_at(k: i32) -> i32 { return k * p.x_channel_stride; }
fn advanced(cursor: i32) -> i32 { return cursor + p.x_channel_stride; }
fn load_a(row: i32, cursor: i32) -> A { return a_at(row + cursor); }
{% else %}
{% from "window.wgsl" import flat %}
{% set by_tap = by_tap is defined %}
// A row is a window's corner, and a cursor a tap's distance from it, each per axis and as an offset into the input.
struct Place {
    offset: i32,
    k: i32,
{% for axis in range(rank) %}
    x{{ axis }}: i32,
{% endfor %}
}

fn row_at(group: i32, m: i32) -> Place {
    {{ split("pixel_of(m)", rank) }}
{% for axis in range(rank) %}
    let x{{ axis }} = c{{ axis }} * p.stride{{ axis }} - p.before{{ axis }};
{% endfor %}
    return Place(first_pixel(group, m) + {{ flat(rank, "x", "x_size") }} * p.x_pixel_stride, 0{% for axis in range(rank) %}, x{{ axis }}{% endfor %});
}

fn cursor_at(k: i32) -> Place {
    let slow = i32(u32(k) / u32({{ "p.depth" if by_tap else "p.taps" }}));
    let fast = k - slow * {{ "p.depth" if by_tap else "p.taps" }};
    let channel = {{ "fast" if by_tap else "slow" }};
    {{ split("slow" if by_tap else "fast", rank, "kernel") }}
{% for axis in range(rank) %}
    let x{{ axis }} = c{{ axis }} * p.dilation{{ axis }};
{% endfor %}
    return Place(channel * p.x_channel_stride + {{ flat(rank, "x", "x_size") }} * p.x_pixel_stride, k{% for axis in range(rank) %}, x{{ axis }}{% endfor %});
}

{% if by_tap %}
fn advanced(cursor: Place) -> Place { return cursor_at(cursor.k + 1); }
{% else %}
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
{% endif %}

fn load_a(row: Place, cursor: Place) -> A {
    let inside = {% for axis in range(rank) %}{{ " & " if axis }}(u32(row.x{{ axis }} + cursor.x{{ axis }}) < u32(p.x_size{{ axis }})){% endfor %};
    return select(a_padding(), a_at(select(0, row.offset + cursor.offset, inside)), inside);
}
{% endif %}

fn a_runs_along_k() -> bool { return p.x_channel_stride == 1; }

fn b_base(group: i32) -> i32 { return group * p.b_matrix_stride; }
fn output_row(group: i32, m: i32) -> i32 {
    return sample_of(m) * p.y_sample_stride + group * p.columns_per_batch * p.y_n_stride + pixel_of(m) * p.y_pixel_stride;
}
{% endblock %}
