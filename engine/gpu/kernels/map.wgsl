{# A chain of expressions over operands that broadcast. The last one gives y. #}
{% from "coordinates.wgsl" import split, offset %}
{% include "math.wgsl" %}
{% if "whole_power" in steps[-1][1] %}
{% set T = slots.y.value %}

fn whole_power(x: {{ T }}, y: i32) -> {{ T }} {
    if (y < 0 && abs(x) != {{ T }}(1)) { return {{ T }}(0); }
    var result = {{ T }}(1);
    var factor = x;
    for (var rest = u32(abs(y)); rest > 0u; rest >>= 1u) {
        if ((rest & 1u) == 1u) { result *= factor; }
        factor *= factor;
    }
    return result;
}
{% endif %}

fn run(i: i32) {
    {{ split("i", rank) }}
{% for name, access in operands %}
    let {{ name }} = read_{{ name }}({{ {"dense": "i", "scalar": "0"}.get(access) or offset(rank, name ~ "_stride") }});
{% endfor %}
{% for bindings, expression, type, dtype in steps %}
    var v{{ loop.index0 }}: {{ type }};
    {
    {% for name, source in bindings %}
        let {{ name }} = {{ source }};
    {% endfor %}
        v{{ loop.index0 }} = {{ "f32(f16(%s))" % expression if dtype == "float16" and not loop.last else expression }};
    }
{% endfor %}
    write_y(i, v{{ steps | length - 1 }});
}
