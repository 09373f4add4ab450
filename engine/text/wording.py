"""How every front words shapes, sizes and times."""

from collections.abc import Sequence

from onnxscope.engine.records.graph import Dim, OutputSummary


def format_shape(shape: Sequence[Dim] | None) -> str:
    if shape is None:
        return "unknown shape"
    return "×".join(_format_dim(dim) for dim in shape) or "scalar"


def _format_dim(dim: Dim) -> str:
    text = "?" if dim is None else str(dim)
    return f"({text})" if any(sign in text for sign in "+-*/") else text


def format_tensor(dtype: object, shape: Sequence[Dim] | None) -> str:
    return f"{dtype or 'unknown type'} {format_shape(shape)}"


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(size) < 1024:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.2f} GiB"


def format_ms(milliseconds: float) -> str:
    if milliseconds < 1:
        return f"{milliseconds * 1000:.1f} µs"
    return f"{milliseconds:,.2f} ms" if milliseconds < 100 else f"{milliseconds:,.0f} ms"


def format_flops(flops: float) -> str:
    for factor, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if flops >= factor:
            return f"{flops / factor:.2f} {prefix}FLOP"
    return f"{flops:.0f} FLOP"


def format_percent_change(relative: float, digits: int = 1) -> str:
    """A relative change with its sign. One that rounds to zero has none."""
    text = f"{relative:+.{digits}%}"
    return text if text.strip("+-0.%") else text[1:]


def noise_remark(relative: float) -> str:
    """What to say after a relative change that noise could explain. Only a small one is like no change."""
    return "within noise" if abs(relative) < 0.1 else "but too noisy to tell"


def counted(number: int, noun: str, plural: str = "") -> str:
    """A number with its noun, as in "1 node" or "2 nodes"."""
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"


def listed(names: Sequence[str], max_names: int = 5) -> str:
    """The first few names, with a count of the rest."""
    more = f" and {len(names) - max_names:,} more" if len(names) > max_names else ""
    return ", ".join(names[:max_names]) + more


def describe_inputs(generated: bool) -> str:
    return "generated inputs" if generated else "the given inputs"


def printable(text: str) -> str:
    """Escapes control characters other than newlines, so that a model's names cannot steer what shows them."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return character.encode("unicode_escape").decode()


OUTPUT_COLUMNS = ("Output", "Type", "Shape", "Min", "Max", "Mean", "NaN or inf")


def output_cells(output: OutputSummary) -> tuple[str, ...]:
    """An output's row under OUTPUT_COLUMNS."""
    figures = ("" if value is None else f"{value:.5g}" for value in (output.minimum, output.maximum, output.mean))
    return output.name, output.dtype, format_shape(output.shape), *figures, f"{output.non_finite:,}"
