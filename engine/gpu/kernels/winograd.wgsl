{# The two transforms of Winograd's F(2×2, 3×3), with a thread for each tile and channel. Between them lie 16 matrices of
   tiles by channels. #}
{% if not spreads %}
{% include "epilogue.wgsl" %}
{% endif %}

fn run(i: i32) {
    let tile = i / p.depth;
    let channel = i % p.depth;
    let sample = tile / p.tiles_across / p.tiles_down;
    let top = tile / p.tiles_across % p.tiles_down * 2;
    let left = tile % p.tiles_across * 2;
{% if spreads %}
    let plane = sample * p.x_sample_stride + channel * p.x_channel_stride;
    let columns = left - p.before1 + vec4(0, 1, 2, 3);
    let inside = vec4<u32>(columns) < vec4(u32(p.x_size1));
    let at = clamp(columns, vec4(0), vec4(p.x_size1 - 1)) * p.x_pixel_stride;
    {% for r in range(4) %}
    let y{{ r }} = top - p.before0 + {{ r }};
    let row{{ r }} = plane + clamp(y{{ r }}, 0, p.x_size0 - 1) * p.x_size1 * p.x_pixel_stride;
    let read{{ r }} = vec4({% for c in "xyzw" %}read_x(row{{ r }} + at.{{ c }}), {% endfor %});
    let d{{ r }} = select(vec4(0.0), select(vec4(0.0), read{{ r }}, inside), u32(y{{ r }}) < u32(p.x_size0));
    {% endfor %}
    {% for mixed in ("d0 - d2", "d1 + d2", "d2 - d1", "d1 - d3") %}
    {% set r = loop.index0 %}
    let v{{ r }} = {{ mixed }};
        {% for a, sign, b in ("x-z", "y+z", "z-y", "y-w") %}
    write_y({{ 4 * r + loop.index0 }} * p.threads + i, v{{ r }}.{{ a }} {{ sign }} v{{ r }}.{{ b }});
        {% endfor %}
    {% endfor %}
{% else %}
    {% for r in range(4) %}
    let m{{ r }} = vec4({% for c in range(4) %}read_x({{ 4 * r + c }} * p.threads + i), {% endfor %});
    {% endfor %}
    let upper = m0 + m1 + m2;
    let lower = m1 - m2 - m3;
    var sums = array(upper.x + upper.y + upper.z, upper.y - upper.z - upper.w, lower.x + lower.y + lower.z, lower.y - lower.z - lower.w);
    let plane = sample * p.y_sample_stride + channel * p.y_channel_stride;
    for (var j = 0; j < 4; j++) {
        let y = top + j / 2;
        let x = left + j % 2;
        if (y < p.size0 && x < p.size1) { finish(plane + (y * p.size1 + x) * p.y_pixel_stride, channel, sums[j]); }
    }
{% endif %}
}
