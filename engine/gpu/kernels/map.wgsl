{# A chain of expressions over operands that broadcast. The last one gives y. #}
{% from "coordinates.wgsl" import split, offset %}
{% include "math.wgsl" %}
{% set expressions = steps | map(attribute=1) | join %}
{% if "circular_" in expressions or "arc_" in expressions %}

{% include "trigonometry.wgsl" %}
{% endif %}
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

{# The operands that `run` reads four elements at a time. #}
{% set vectors = shader.slots | selectattr("vector") | rejectattr("writable") | list %}
fn element(i: i32{% for slot in vectors %}, {{ slot.name }}: {{ slot.value }}{% endfor %}) -> {{ slots.y.value }} {
    {{ split("i", rank) }}
{% for name, access in operands if not slots[name].vector %}
    let {{ name }} = read_{{ name }}({{ {"dense": "i", "scalar": "0", "strided": offset(rank, name ~ "_stride")}[access] }});
{% endfor %}
{% for bindings, expression, type, dtype in steps %}
    var v{{ loop.index0 }}: {{ type }};
    {
    {% for name, source in bindings %}
        let {{ name }} = {{ source }};
    {% endfor %}
    {% if loop.last or type != "f32" %}
        v{{ loop.index0 }} = {{ expression }};
    {% else %}
        {# Each step rounds as it would in a dispatch of its own. #}
        v{{ loop.index0 }} = {{ "round_to_f16" if dtype == "float16" else "opaque" }}({{ expression }});
    {% endif %}
    }
{% endfor %}
    return v{{ steps | length - 1 }};
}

fn run(i: i32) {
{% if slots.y.vector %}
    {% for slot in vectors %}
    let {{ slot.name }} = read_{{ slot.name }}(i);
    {% endfor %}
    // The last vector may reach into the padding that every tensor has.
    write_y(i, vec4(
    {% for j in range(4) %}
        element(min(4 * i + {{ j }}, p.last){% for slot in vectors %}, {{ slot.name }}[{{ j }}]{% endfor %}),
    {% endfor %}
    ));
{% else %}
    write_y(i, element(i));
{% endif %}
}
