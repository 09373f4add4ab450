{# Which keys a sequence's one query sees, and how the threads that sum their values share them. #}
{% include "attention_weights.wgsl" %}

// The keys from `first` up to `end`. The cache's rows from `end` on may hold anything, and are never read.
struct Window { first: i32, end: i32 }

fn window_of(row: i32) -> Window {
    let end = clamp(read_last(row / p.heads) + 1, 0, p.capacity);
    return Window(max(end - p.window, 0), end);
}

// A chunk starts at a multiple of four, so that its scores are whole vectors.
fn chunk_length(window: Window) -> i32 {
    let keys = window.end - (window.first & ~3);
    return max((keys + 4 * p.chunks - 1) / (4 * p.chunks) * 4, {{ min_chunk }});
}
fn chunk_start(window: Window, chunk: i32) -> i32 { return (window.first & ~3) + chunk * chunk_length(window); }
