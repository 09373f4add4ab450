{# Takes one column of one head's state through the tokens `first` to `stop` of its sequence, in place. #}
{% include "math.wgsl" %}

{% set kept = "exponential(read_decay(gate * p.key_size + i))" if decays_by_key else "kept" %}
fn run(thread: i32) {
    let column = thread % p.value_size;
    let head = thread / p.value_size % p.heads;
    let sequence = thread / p.value_size / p.heads;
    let first_state = (sequence * p.heads + head) * p.key_size * p.value_size + column * p.value_stride;
    let key_head = head / (p.heads / p.key_heads);
    // Several query heads may read one state, or one query head several states.
    let query_head = head * p.query_heads / p.heads;
{% if "offsets" in slots %}
    let start = read_offsets(sequence);
    let end = min(start + p.stop, read_offsets(sequence + 1));
{% else %}
    let start = sequence * p.length;
    let end = start + p.stop;
{% endif %}
    for (var token = start + p.first; token < end; token++) {
        let gate = token * p.heads + head;
        let key = (token * p.key_heads + key_head) * p.key_size;
        let query = (token * p.query_heads + query_head) * p.key_size;
{% if not decays_by_key %}
        let kept = {{ "exponential(read_decay(gate))" if "decay" in slots else "1.0" }};
{% endif %}
        var update = read_v(gate * p.value_size + column);
{% if "beta" in slots %}
        var recalled = 0.0;
        for (var i = 0; i < p.key_size; i++) {
            recalled += read_state(first_state + i * p.key_stride) * {{ kept }} * read_k(key + i);
        }
        update = (update - recalled) * read_beta(token * p.beta_heads + head % p.beta_heads);
{% endif %}
        var sum = 0.0;
        for (var i = 0; i < p.key_size; i++) {
            let at = first_state + i * p.key_stride;
            let element = read_state(at) * {{ kept }} + read_k(key + i) * update;
            write_state(at, element);
            sum += element * read_q(query + i);
        }
        write_y(gate * p.readers * p.value_size + column, sum * p.scale);
        for (var reader = 1; reader < p.readers; reader++) {
            sum = 0.0;
            for (var i = 0; i < p.key_size; i++) {
                sum += read_state(first_state + i * p.key_stride) * read_q(query + reader * p.key_size + i);
            }
            write_y((gate * p.readers + reader) * p.value_size + column, sum * p.scale);
        }
    }
}
