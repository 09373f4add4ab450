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

{% set dense = operands | selectattr(1, "eq", "dense") | map(attribute=0) | list %}
fn element(i: i32{% for name in dense %}, {{ name }}: {{ slots[name].value }}{% endfor %}) -> {{ slots.y.value }} {
    {{ split("i", rank) }}
{% for name, access in operands if access != "dense" %}
    let {{ name }} = read_{{ name }}({{ "0" if access == "scalar" else offset(rank, name ~ "_stride") }});
{% endfor %}
{% for bindings, expression, type, dtype in steps %}
    var v{{ loop.index0 }}: {{ type }};
    {
    {% for name, source in bindings %}
        let {{ name }} = {{ source }};
    {% endfor %}
        v{{ loop.index0 }} = {{ "round_to_f16(%s)" % expression if dtype == "float16" and not loop.last else expression }};
    }
{% endfor %}
    return v{{ steps | length - 1 }};
}

fn run(i: i32) {
{% for name in dense %}
    let {{ name }} = read_{{ name }}(i);
{% endfor %}
{% if slots.y.vector %}
    y_data[i] = vec4({% for j in range(4) %}element(4 * i + {{ j }}{% for name in dense %}, {{ name }}[{{ j }}]{% endfor %}), {% endfor %});
{% else %}
    write_y(i, element(i{% for name in dense %}, {{ name }}{% endfor %}));
{% endif %}
}
