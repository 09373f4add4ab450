{# Loops over the taps of a window around the output position c0, c1, …. The caller's body sees `tap`, the tap's
   number, and `at`, its offset from the first pixel of a channel; it runs only for taps that meet the input. #}
{% macro each_tap(rank, transposed=false) %}
{% for axis in range(rank) %}
    {% if transposed %}
    // Without dilation, just every stride-th tap meets the input.
    let skip{{ axis }} = select(1, p.stride{{ axis }}, p.dilation{{ axis }} == 1);
    for (var t{{ axis }} = (c{{ axis }} + p.before{{ axis }}) % skip{{ axis }}; t{{ axis }} < p.kernel{{ axis }}; t{{ axis }} += skip{{ axis }}) {
        let reach{{ axis }} = c{{ axis }} + p.before{{ axis }} - t{{ axis }} * p.dilation{{ axis }};
        let x{{ axis }} = reach{{ axis }} / p.stride{{ axis }};
        if (x{{ axis }} * p.stride{{ axis }} != reach{{ axis }}) { continue; }
    {% else %}
    for (var t{{ axis }} = 0; t{{ axis }} < p.kernel{{ axis }}; t{{ axis }}++) {
        let x{{ axis }} = c{{ axis }} * p.stride{{ axis }} + t{{ axis }} * p.dilation{{ axis }} - p.before{{ axis }};
    {% endif %}
        if (x{{ axis }} < 0 || x{{ axis }} >= p.x_size{{ axis }}) { continue; }
{% endfor %}
        let at = {{ flat(rank, "x", "x_size") }} * p.x_pixel_stride;
        let tap = {{ flat(rank, "t", "kernel") }};
{{ caller() }}
    {{ "}" * rank }}
{% endmacro %}

{% macro flat(rank, name, size) -%}
{{ "(" * (rank - 1) }}{{ name }}0{% for axis in range(1, rank) %} * p.{{ size }}{{ axis }} + {{ name }}{{ axis }}){% endfor %}
{%- endmacro %}

{# Declares `sample`, `channel` and c0, c1, … for the output element i, in either layout. #}
{% macro locate(rank) %}
{% from "coordinates.wgsl" import split %}
let sample = i / p.y_sample_stride;
    let channel = i / p.y_channel_stride % p.channels;
    {{ split("i / p.y_pixel_stride % p.pixels", rank) }}
{%- endmacro %}
