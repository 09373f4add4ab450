{# A matmul as a GEMM: says where A, B and the result lie, with batches that broadcast. #}
{% extends "gemm.wgsl" %}
{% block layout %}
{% from "coordinates.wgsl" import split, offset %}
fn row_at(batch: i32, m: i32) -> i32 {
    {{ split("batch", batch_rank) }}
    return {{ offset(batch_rank, "a_batch") }} + m * p.a_m_stride;
}
fn cursor_at(k: i32) -> i32 { return k * p.a_k_stride; }
fn advanced(cursor: i32) -> i32 { return cursor + p.a_k_stride; }
fn load_a(row: i32, cursor: i32) -> A { return a_at(row + cursor); }
fn a_runs_along_k() -> bool { return p.a_k_stride == 1; }

fn b_base(batch: i32) -> i32 {
    {{ split("batch", batch_rank) }}
    return ({{ offset(batch_rank, "b_batch") }}) * p.b_matrix_stride;
}
fn output_row(batch: i32, m: i32) -> i32 {
    {{ split("batch", batch_rank) }}
    return {{ offset(batch_rank, "y_batch") }} + m * p.y_m_stride;
}
{% endblock %}
