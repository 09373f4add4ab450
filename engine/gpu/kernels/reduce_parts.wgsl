{# Folds one part of a row of [outer, length, inner] in each thread. A part takes every p.parts-th element, so that
   neighbouring threads read neighbouring elements whatever `inner` is. #}
{% include "math.wgsl" %}

fn run(i: i32) {
    let step = p.parts * p.inner;
    let slab = p.length * p.inner;
    let first = i / step * slab;
{% for start, combine in folds %}
    var fold{{ loop.index0 }} = {{ start }};
{% endfor %}
    for (var j = i % step; j < slab; j += step) {
        let x = {{ type }}(read_x(first + j));
        let b = {{ term }};
{% for start, combine in folds %}
        {
            let a = fold{{ loop.index0 }};
            fold{{ loop.index0 }} = {{ combine }};
        }
{% endfor %}
    }
{% for fold in folds %}
    write_y({{ loop.index0 }} * p.threads + i, {{ slots.y.value }}(fold{{ loop.index0 }}));
{% endfor %}
}
