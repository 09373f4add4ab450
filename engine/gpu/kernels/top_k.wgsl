{# Merges sorted runs. A thread takes one element, and finds its new place by counting what precedes it in each run. #}
{% include "floats.wgsl" %}
{% set is_float = slots.x.value == "f32" %}
{% set Key = "i32" if is_float else slots.x.value %}

fn element_at(row: i32, position: i32) -> {{ slots.x.value }} {
    return read_x((row / p.inner * p.length + position) * p.inner + row % p.inner);
}

fn key_at(row: i32, position: i32) -> {{ Key }} {
    let x = element_at(row, position);
{% if is_float %}
    // As integers, floats have a total order: both zeros are equal, and NaN is the largest.
    let size = i32(magnitude_bits(x));
    return select(select(size, -size, is_negative(x)), 0x7fffffff, is_nan(x));
{% else %}
    return x;
{% endif %}
}

// The position in the row of what a run holds in this slot.
fn position_at(row: i32, number: i32, slot: i32) -> i32 {
    return {{ "read_order((row * p.runs + number) * p.kept + slot)" if "order" in slots else "number" }};
}

fn size_of(number: i32) -> i32 { return min(p.kept, p.length - number * p.span); }

fn run(thread: i32) {
    let slot = thread % p.kept;
    let own_run = thread / p.kept % p.runs;
    let row = thread / p.kept / p.runs;
    if (slot >= size_of(own_run)) { return; }
    let position = position_at(row, own_run, slot);
    let key = key_at(row, position);

    let first_run = own_run - own_run % {{ fan_in }};
    var place = slot;
    for (var other = first_run; other < min(first_run + {{ fan_in }}, p.runs) && place < p.merged_kept; other++) {
        var low = 0;
        var high = select(size_of(other), 0, other == own_run);
        while (low < high) {
            let middle = (low + high) / 2;
            let rival = key_at(row, position_at(row, other, middle));
            // Of equal elements the first wins.
            let precedes = (rival {{ ">" if largest else "<" }} key) | ((rival == key) & (other < own_run));
            low = select(low, middle + 1, precedes);
            high = select(middle, high, precedes);
        }
        place += low;
    }
    if (place >= p.merged_kept) { return; }

{% if "merged" in slots %}
    let merged_runs = (p.runs + {{ fan_in - 1 }}) / {{ fan_in }};
    write_merged((row * merged_runs + own_run / {{ fan_in }}) * p.merged_kept + place, position);
{% else %}
    let at = (row / p.inner * p.merged_kept + place) * p.inner + row % p.inner;
    write_values(at, element_at(row, position));
    write_indices(at, {{ "vec2(u32(position), 0u)" if slots.indices.value == WORD_PAIR else "i64(position)" }});
{% endif %}
}
