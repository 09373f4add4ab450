{# The epilogue: `finish` turns a GEMM's or a convolution's sum into the output at `index`,
   whose column or channel is `column`. #}
{% include "math.wgsl" %}

fn finish(index: i32, column: i32, sum: {{ sum_type }}) {
{% for name, access in extras %}
    let {{ name }} = read_{{ name }}({{ {"dense": "index", "column": "column", "scalar": "0"}[access] }});
{% endfor %}
    let total = {{ total }};
    write_y(index, {{ activation }});
}
