{# CumSum and CumProd. One thread takes a whole row, forwards or in reverse. #}
{% from "rows.wgsl" import begin_row, each %}
{{ begin_row(1) }}
    var a = {{ start }};
    {{ each(1) }} {
        let at = first + select(j, p.length - 1 - j, p.reverse != 0) * p.inner;
        let b = read_x(at);
        write_y(at, select({{ combine }}, a, p.exclusive != 0));
        a = {{ combine }};
    }
}
