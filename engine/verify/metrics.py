"""How far one result lies from another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import HALF_TYPES, is_float
from onnxscope.engine.ops.maps import MapValue, from_dicts
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.steps import OutputError
from onnxscope.engine.text.wording import format_tensor
from onnxscope.engine.verify.packing import Packing

FLOAT32_TOLERANCE = 1e-3
FLOAT16_TOLERANCE = 2e-2
QUANTIZED_TOLERANCE = 1e-1
# Elements that are widened at a time, so that comparing takes little memory beside the tensors.
_BLOCK = 2**18
_HALF_ONNX_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def default_tolerance(program: Program, arguments: tuple[Value, ...]) -> float:
    """The tolerance for the coarsest kind of number that the program or its arguments use."""
    if any(call.operator.has(Trait.QUANTIZED) for call in program.all_calls()):
        return QUANTIZED_TOLERANCE
    return FLOAT16_TOLERANCE if half_precision_uses(program, arguments) else FLOAT32_TOLERANCE


def half_precision_uses(program: Program, arguments: tuple[Value, ...] = ()) -> int:
    """How many of the weights and arguments are 16-bit floats, and how many nodes cast to such."""
    calls = list(program.all_calls())
    bodies = [body for call in calls for body in call.bodies]
    weights = [weight for each in (program, *bodies) for weight in each.constants.values()]
    stored = sum(isinstance(x, np.ndarray) and x.dtype in HALF_TYPES for x in (*arguments, *weights))
    casts = sum(call.op == "Cast" and call.attributes.get("to") in _HALF_ONNX_TYPES for call in calls)
    return stored + casts


def named_arrays(names: tuple[str, ...], values: list[Value]) -> dict[str, Array]:
    """The values' arrays by name, with a sequence's items as NAME.0, NAME.1, …, and without empty optionals.

    A map, or a sequence of maps, gives its values as NAME and its keys as NAME.keys. ONNX Runtime's dicts do so too.
    """
    arrays: dict[str, Array] = {}
    for name, value in zip(names, map(from_dicts, values), strict=True):
        if isinstance(value, MapValue):
            arrays[name] = value.values
            arrays[f"{name}.keys"] = value.keys
        elif isinstance(value, list):
            arrays |= named_arrays(tuple(f"{name}.{index}" for index in range(len(value))), value)
        elif value is not None:
            arrays[name] = value
    return arrays


def only_nan(outputs: Mapping[str, Array]) -> list[str]:
    """The names of the outputs that hold nothing but NaN, which any other model's NaN would match."""
    return [name for name, array in outputs.items() if is_float(array.dtype) and array.size and np.isnan(array).all()]


def compare_all(
    got: dict[str, Array], want: dict[str, Array], tolerance: float, packing: Packing | None = None
) -> tuple[OutputError, ...]:
    """Compares the arrays of equal names. One that only one side has is a mismatch.

    With the reference's `packing`, each output is followed by its small parts.
    """
    errors = []
    for name in want | got:
        whole = compare(name, got.get(name), want.get(name), tolerance)
        errors.append(whole)
        if packing is not None and not whole.problem:
            errors += _compare_small_parts(name, got[name], want[name], tolerance, packing)
    return tuple(errors)


def _compare_small_parts(
    name: str, got: Array, want: Array, tolerance: float, packing: Packing
) -> Iterator[OutputError]:
    for part in packing.small_parts(name, want):
        if not part.is_near_zero(got, want):
            yield replace(compare(part.name, part.of(got), part.of(want), tolerance, part.min_scale), part_of=name)


def paired_names(own: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """Pairs the names that both sides have, and the rest in order if there are equally many."""
    pairs = {name: name for name in own if name in others}
    own_rest = [name for name in own if name not in others]
    other_rest = [name for name in others if name not in own]
    if len(own_rest) == len(other_rest):
        pairs.update(zip(own_rest, other_rest, strict=True))
    return pairs


def distance(got: Array, want: Array) -> float:
    """The relative L2 error, whatever the two types are."""
    return compare("", _as_float64(got), _as_float64(want), 0).relative_l2


def _as_float64(array: Array) -> Array:
    """Real numbers as float64. Strings and complex numbers stay as they are."""
    return array if array.dtype.kind in "OUc" else array.astype(np.float64)


def compare_between_models(
    got: dict[str, Array], want: dict[str, Array], tolerance: float, packing: Packing | None = None
) -> tuple[OutputError, ...]:
    """Compares two models' outputs.

    Renamed outputs are paired in order, and floats of different widths are compared as they are.
    """
    names = paired_names(list(got), list(want))
    got = {names.get(name, name): array for name, array in got.items()}
    want = dict(want)
    for name in got.keys() & want.keys():
        if is_float(got[name].dtype) and is_float(want[name].dtype) and got[name].shape == want[name].shape:
            got[name] = got[name].astype(np.float64)
            want[name] = want[name].astype(np.float64)
    return compare_all({name: array for name, array in got.items() if name in want}, want, tolerance, packing)


def compare(name: str, got: Array | None, want: Array | None, tolerance: float, min_scale: float = 0.0) -> OutputError:
    """Measures one result against its reference.

    The error is the largest difference over the reference's largest magnitude, or over `min_scale` if that is more.
    Integers, booleans and strings must be equal, and so must NaNs and infinities.
    """

    def mismatch(problem: str, wrong_shape: bool = False) -> OutputError:
        return OutputError(name, math.inf, math.inf, 0.0, tolerance, problem, wrong_shape)

    if got is None or want is None:
        return mismatch("it is missing" if got is None else "the reference lacks it", wrong_shape=True)
    is_text = want.dtype.kind in "OU" and got.dtype.kind in "OU"
    if got.shape != want.shape or (got.dtype != want.dtype and not is_text):
        problem = f"it is {format_tensor(got.dtype, got.shape)}, not {format_tensor(want.dtype, want.shape)}"
        return mismatch(problem, wrong_shape=True)
    if is_text:
        return OutputError(name, 0.0, 0.0, 1.0, 0.0) if np.array_equal(got, want) else mismatch("its text differs")
    sums = _sums(got, want)
    if sums is None:
        return mismatch("its NaN or infinite values differ")
    exact = not is_float(want.dtype) and want.dtype.kind != "c"
    error = _ratio(sums.max_difference, max(sums.max_reference, min_scale))
    if exact and not error and not np.array_equal(got, want):
        return mismatch("its integers differ beyond float64's precision")
    relative_l2 = _ratio(sums.difference_norm, sums.reference_norm)
    return OutputError(name, error, relative_l2, sums.cosine, 0.0 if exact else tolerance)


@dataclass
class _Sums:
    """What the metrics need of two tensors' finite values."""

    max_difference: float = 0.0
    max_reference: float = 0.0
    difference_norm: float = 0.0
    result_norm: float = 0.0
    reference_norm: float = 0.0
    dot_product: float = 0.0

    @property
    def cosine(self) -> float:
        """The cosine similarity. A vector of zeros is like another such, and unlike all others."""
        if self.result_norm and self.reference_norm:
            return self.dot_product / (self.result_norm * self.reference_norm)
        return 1.0 if self.result_norm == self.reference_norm else 0.0


def _sums(got: Array, want: Array) -> _Sums | None:
    """Adds up block by block. None if the two differ in a value that is not finite."""
    sums = _Sums()
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    results = got.reshape(-1)
    references = want.reshape(-1)
    for start in range(0, want.size, _BLOCK):
        result = results[start : start + _BLOCK].astype(wide)
        reference = references[start : start + _BLOCK].astype(wide)
        finite = np.isfinite(result) & np.isfinite(reference)
        if not finite.all():
            if not np.array_equal(result[~finite], reference[~finite], equal_nan=True):
                return None
            result = result[finite]
            reference = reference[finite]
        difference = result - reference
        sums.max_difference = max(sums.max_difference, float(np.abs(difference).max(initial=0)))
        sums.max_reference = max(sums.max_reference, float(np.abs(reference).max(initial=0)))
        sums.difference_norm = math.hypot(sums.difference_norm, np.linalg.norm(difference))
        sums.result_norm = math.hypot(sums.result_norm, np.linalg.norm(result))
        sums.reference_norm = math.hypot(sums.reference_norm, np.linalg.norm(reference))
        sums.dot_product += float(np.vdot(result, reference).real)
    return sums


def _ratio(difference: float, scale: float) -> float:
    if scale:
        return float(difference / scale)
    return math.inf if difference else 0.0
