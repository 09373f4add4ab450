{# LRN: scales each element by the sum of squares over its neighbouring channels. #}
{% include "math.wgsl" %}

fn run(i: i32) {
    let channel = i / p.pixels % p.channels;
    var squares = 0.0;
    for (var step = -min(p.before, channel); step <= min(p.after, p.channels - 1 - channel); step++) {
        let neighbour = read_x(i + step * p.pixels);
        squares += neighbour * neighbour;
    }
    write_y(i, read_x(i) * power(p.bias + p.factor * squares, -p.beta));
}
