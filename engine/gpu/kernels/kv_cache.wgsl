{# Writes one new row of each head into a KV cache. #}
fn run(i: i32) {
    write_cache((i / p.size * p.capacity + read_last(0)) * p.size + i % p.size, read_x(i));
}
