{# The second half of split-K: adds up the parts of each sum, and runs the epilogue. #}
{% include "epilogue.wgsl" %}

fn run(i: i32) {
    var sum = {{ sum_type }}();
    for (var part = 0; part < p.parts; part++) { sum += read_parts(part * p.threads + i); }
    finish(i, i / p.inner % p.columns, sum);
}
