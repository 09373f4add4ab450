{# Surrounds every kernel: its parameters, its bindings with their accessors, and the entry point. #}
{% if shader.slots | selectattr("dtype", "eq", "float16") | first is defined %}
enable f16;

{% endif %}
{% include "float16.wgsl" %}

struct Parameters {
{% for name, type in shader.parameters %}
    {{ name }}: {{ type }},
{% endfor %}
    dispatch: u32,
}
{% if shader.hides_parameters %}
@group(0) @binding(0) var<uniform> stored: Parameters;
var<private> p: Parameters;
{% else %}
@group(0) @binding(0) var<uniform> p: Parameters;
{% endif %}
{% for slot in shader.slots %}
{% set name, data = slot.name, slot.name ~ "_data" %}

@group(0) @binding({{ loop.index }}) var<storage, {{ "read_write" if slot.writable else "read" }}> {{ data }}: array<{{ slot.element }}>;
{% set value_type = "vec4<%s>" % slot.value if slot.vector else slot.value %}
{% set bits = slot.bits %}
{% if slot.packed and slot.vector %}
fn read_{{ name }}(i: i32) -> {{ value_type }} {
    {% if bits == 8 %}
    let words = vec4({{ data }}[i]);
    {% else %}
    let words = vec2({{ data }}[2 * i], {{ data }}[2 * i + 1]).xxyy;
    {% endif %}
    return {{ value_type }}((words << vec4({{ "24u, 16u, 8u, 0u" if bits == 8 else "16u, 0u, 16u, 0u" }})) >> vec4({{ 32 - bits }}u));
}
{% elif slot.packed %}
fn unpack_{{ name }}(i: i32) -> {{ slot.word }} {
    let at = u32(i) / {{ 32 // bits }}u;
    let word = {{ "atomicLoad(&%s[at])" % data if slot.atomic else data ~ "[at]" }};
    return extractBits(word, u32(i) % {{ 32 // bits }}u * {{ bits }}u, {{ bits }}u);
}
fn read_{{ name }}(i: i32) -> {{ value_type }} { return {{ value_type }}(unpack_{{ name }}(i)); }
{% else %}
fn read_{{ name }}(i: i32) -> {{ value_type }} { return {{ value_type }}({{ data }}[i]); }
{% endif %}
{% if slot.writable %}
fn write_{{ name }}(i: i32, value: {{ value_type }}) {
    {% if slot.atomic %}
    // Other threads write the rest of this word.
    let at = u32(i) / {{ 32 // bits }}u;
    let shift = u32(i) % {{ 32 // bits }}u * {{ bits }}u;
    let mask = {{ slot.word }}({{ 2 ** bits - 1 }});
    atomicAnd(&{{ data }}[at], ~(mask << shift));
    atomicOr(&{{ data }}[at], ({{ slot.word }}(value) & mask) << shift);
    {% elif slot.packed %}
    let parts = vec4<{{ slot.word }}>(value) & vec4({{ slot.word }}({{ 2 ** bits - 1 }}));
        {% if bits == 8 %}
    {{ data }}[i] = parts.x | (parts.y << 8u) | (parts.z << 16u) | (parts.w << 24u);
        {% else %}
    {{ data }}[2 * i] = parts.x | (parts.y << 16u);
    {{ data }}[2 * i + 1] = parts.z | (parts.w << 16u);
        {% endif %}
    {% elif slot.dtype == "float16" and slot.vector %}
    {{ data }}[i] = vec4<f16>(vec4({% for part in "xyzw" %}round_to_f16(value.{{ part }}), {% endfor %}));
    {% elif slot.dtype == "float16" %}
    {{ data }}[i] = f16(round_to_f16(value));
    {% else %}
    {{ data }}[i] = value;
    {% endif %}
}
{% elif shader.checks_indices and slot.value in ("i32", "i64", WORD_PAIR) %}
// An index beyond 32 bits stays out of every range.
fn index_{{ name }}(i: i32) -> i32 {
    let value = read_{{ name }}(i);
    {% if slot.value == WORD_PAIR %}
    let low = bitcast<i32>(value.x);
    return select(0x7fffffff, low, bitcast<i32>(value.y) == low >> 31u);
    {% else %}
    return select(0x7fffffff, i32(value), {{ slot.value }}(i32(value)) == value);
    {% endif %}
}
{% endif %}
{% endfor %}
{% if shader.checks_indices %}

@group(0) @binding({{ shader.slots | length + 1 }}) var<storage, read_write> fault: atomic<u32>;
// WGSL does not trap, so a bad index is reported. The earliest dispatch leaves the largest mark.
fn checked(index: i32, size: i32) -> i32 {
    if (index < -size || index >= size) {
        atomicMax(&fault, ~p.dispatch);
        return 0;
    }
    return select(index, index + size, index < 0);
}
{% endif %}

{% if shader.hides_parameters %}
// WGSL's uniformity analysis distrusts the private `p`. A loop with a barrier in it takes its bound through this.
var<workgroup> handed_round: i32;
fn uniform_value(value: i32, lane: i32) -> i32 {
    if (lane == 0) { handed_round = value; }
    return workgroupUniformLoad(&handed_round);
}
{% else %}
fn uniform_value(value: i32, lane: i32) -> i32 { return value; }
{% endif %}
{% set in_subgroups = subgroups is defined and subgroups %}
{% if in_subgroups %}
var<private> subgroup_index: i32;
var<private> subgroup_count: i32;
{% endif %}

{% include shader.template %}

@compute @workgroup_size({{ shader.workgroup }})
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
{% if in_subgroups %}
    @builtin(subgroup_id) own_subgroup: u32,
    @builtin(num_subgroups) all_subgroups: u32,
{% endif %}
) {
{% if in_subgroups %}
    subgroup_index = i32(own_subgroup);
    subgroup_count = i32(all_subgroups);
{% endif %}
{% if shader.hides_parameters %}
    // Mesa 22 recompiles at every dispatch, inside its timestamps, if a plain uniform bounds a short loop.
    p = stored;
    {% for name, type in shader.parameters if type == "i32" %}
    p.{{ name }} += i32(grid.z) - 1;
    {% endfor %}
{% endif %}
    let group = i32(id.x + id.y * grid.x);
{% if by_group is defined and by_group %}
    // Barriers need a condition that is known to be uniform, which the private `p` is not.
    let threads = {{ "stored.threads + i32(grid.z) - 1" if shader.hides_parameters else "p.threads" }};
    if (group < threads / {{ shader.workgroup }}) { run(group, i32(lane)); }
{% else %}
    let thread = group * {{ shader.workgroup }} + i32(lane);
    if (thread < p.threads) { run(thread); }
{% endif %}
}
