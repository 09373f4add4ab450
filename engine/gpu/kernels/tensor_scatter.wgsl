{# The cache is [batch, heads, capacity, inner], and the update has `length` in place of the capacity. #}
{% from "coordinates.wgsl" import split %}
fn start_of(sequence: i32) -> i32 {
{% if "starts" not in slots %}
    return 0;
{% elif is_circular %}
    // Any start wraps round, but one beyond 32 bits is reported.
    let start = index_starts(sequence);
    if (start < 0) { return p.size2 - 1 - (-1 - start) % p.size2; }
    return checked(start, 0x7fffffff) % p.size2;
{% else %}
    let start = index_starts(sequence);
    let places = p.size2 - p.length + 1;
    return checked(select(start, places, start < 0), places);
{% endif %}
}

fn run(i: i32) {
    {{ split("i", 4) }}
    let token = (c2 - start_of(c0) + p.size2) % p.size2;
    if (token < p.length) {
        write_y(i, read_update(((c0 * p.size1 + c1) * p.length + token) * p.size3 + c3));
    } else {
        write_y(i, read_cache(i));
    }
}
