"""How far one result lies from another."""

import math
from collections.abc import Sequence

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import HALF_TYPES, is_float
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.steps import OutputError
from onnxscope.engine.text.wording import format_tensor

FLOAT32_TOLERANCE, FLOAT16_TOLERANCE, QUANTIZED_TOLERANCE = 1e-3, 2e-2, 1e-1
_HALF_ONNX_TYPES = (10, 16)


def default_tolerance(program: Program, arguments: tuple[Value, ...]) -> float:
    calls = list(program.all_calls())
    if any(call.operator.has(Trait.QUANTIZED) for call in calls):
        return QUANTIZED_TOLERANCE
    weights = (w for each in (program, *(b for call in calls for b in call.bodies)) for w in each.constants.values())
    stores_half = any(isinstance(x, np.ndarray) and x.dtype in HALF_TYPES for x in (*arguments, *weights))
    casts_to_half = any(call.op == "Cast" and call.attributes.get("to") in _HALF_ONNX_TYPES for call in calls)
    return FLOAT16_TOLERANCE if stores_half or casts_to_half else FLOAT32_TOLERANCE


def named_arrays(names: tuple[str, ...], values: list[Value]) -> dict[str, Array]:
    """In order, with a sequence's items as NAME.0, NAME.1, …, and without empty optionals."""
    arrays: dict[str, Array] = {}
    for name, value in zip(names, values, strict=True):
        if isinstance(value, list):
            arrays |= named_arrays(tuple(f"{name}.{index}" for index in range(len(value))), value)
        elif value is not None:
            arrays[name] = value
    return arrays


def compare_all(got: dict[str, Array], want: dict[str, Array], tolerance: float) -> tuple[OutputError, ...]:
    return tuple(compare(name, got.get(name), want.get(name), tolerance) for name in want | got)


def paired_names(own: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """By name, and the rest in order if there are equally many."""
    rest = [name for name in own if name not in others], [name for name in others if name not in own]
    return {n: n for n in own if n in others} | (dict(zip(*rest, strict=True)) if len(rest[0]) == len(rest[1]) else {})


def distance(got: Array, want: Array) -> float:
    """The relative L2 error, whatever the two types are."""
    got, want = (x.astype(np.float64) if x.dtype.kind not in "OUc" else x for x in (got, want))
    return compare("", got, want, 0).relative_l2


def compare_between_models(got: dict[str, Array], want: dict[str, Array], tolerance: float) -> tuple[OutputError, ...]:
    """Renamed outputs are paired in order, and floats of different widths are compared as they are."""
    names = paired_names(list(got), list(want))
    got = {names.get(name, name): array for name, array in got.items()}
    for name in got.keys() & want.keys():
        if is_float(got[name].dtype) and is_float(want[name].dtype) and got[name].shape == want[name].shape:
            got[name], want = got[name].astype(np.float64), want | {name: want[name].astype(np.float64)}
    return tuple(compare(name, got.get(name), array, tolerance) for name, array in want.items())


def compare(name: str, got: Array | None, want: Array | None, tolerance: float) -> OutputError:
    def mismatch(problem: str) -> OutputError:
        return OutputError(name, math.inf, math.inf, 0.0, tolerance, problem)

    if got is None or want is None:
        return mismatch("it is missing" if got is None else "the reference lacks it")
    if want.dtype.kind in "OU" and got.dtype.kind in "OU":
        same = np.array_equal(got, want)
        return OutputError(name, 0.0, 0.0, 1.0, 0.0) if same else mismatch("its text differs")
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return mismatch(f"it is {format_tensor(got.dtype, got.shape)}, not {format_tensor(want.dtype, want.shape)}")
    exact = not is_float(want.dtype) and want.dtype.kind != "c"
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    a, b = got.astype(wide).ravel(), want.astype(wide).ravel()
    if not (finite := np.isfinite(a) & np.isfinite(b)).all():
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return mismatch("its NaN or infinite values differ")
        a, b = a[finite], b[finite]
    error = _ratio(np.abs(a - b).max(initial=0), np.abs(b).max(initial=0))
    if exact and not error and not np.array_equal(got, want):
        return mismatch("its integers differ beyond float64's precision")
    norm_a, norm_b = np.linalg.norm(a), np.linalg.norm(b)
    cosine = float(np.vdot(a, b).real / (norm_a * norm_b)) if norm_a and norm_b else float(norm_a == norm_b)
    return OutputError(
        name, error, _ratio(float(np.linalg.norm(a - b)), float(norm_b)), cosine, 0.0 if exact else tolerance
    )


def _ratio(difference: float, scale: float) -> float:
    return float(difference / scale) if scale else math.inf if difference else 0.0
