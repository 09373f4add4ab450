"""A run of the model at a batch of 1, which tells every tensor's shape where inference cannot."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.values import Array, default_of, name_of, to_array
from onnxscope.engine.ops.common import Sizes, is_float
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.interpreter import Interpreter, is_random, require_supported
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.records.operators import Kind

# For the other dynamic dimensions. The first is unlikely to equal another size, and the rest suit strided models.
_TRIAL_SIZES = (13, 64, 224, 256)
# Shapes, axes and the like are short.
_MAX_PARAMETER_SIZE = 64
# The first input whose content, and not only its shape, decides the result's shape. All later inputs do too.
_FIRST_SHAPE_PARAMETER = {
    **dict.fromkeys(("ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"), 0),
    **dict.fromkeys(("CenterCropPad", "Col2Im", "Compress", "Expand", "OneHot", "Pad", "Reshape", "Resize"), 1),
    **dict.fromkeys(("SequenceAt", "Slice", "Split", "SplitToSequence", "Tile", "TopK", "Upsample"), 1),
    **dict.fromkeys(("AffineGrid", "DFT", "MaxUnpool", "STFT"), 1),
}


class SampleRun:
    """Shapes and small values by name, and which of them are the same in every run at a batch of 1."""

    def __init__(self, program: Program, inputs: Mapping[str, Array], fixed_inputs: set[str], facts: Facts) -> None:
        """`fixed_inputs` are those that have no dynamic dimension but the batch."""
        self.program = program
        self.inputs = inputs
        self.shapes: dict[str, Sizes] = {}  # for a sequence, of its first tensor
        self.values: dict[str, Array] = {}
        self.sequences: set[str] = set()
        self.fixed_values = set(program.constants)
        self.fixed_shapes = fixed_inputs | self.fixed_values
        self._facts = facts
        for name, array in (*program.constants.items(), *inputs.items()):
            self._record(name, array)
        self.outputs = Interpreter().run(program, list(inputs.values()), observer=self._observe)

    def is_fixed(self, name: str, axis: int) -> bool:
        """Whether the tensor always has this size along the axis."""
        if name in self.fixed_shapes:
            return True
        proven = self._facts[name].shape if name in self._facts else None
        return proven is not None and len(proven) == len(self.shapes[name]) and isinstance(proven[axis], int)

    def _observe(self, call: Call, results: list[Value]) -> list[Value]:
        for name, value in zip(call.outputs, results, strict=True):
            self._record(name, value)
        if call.operator.kind is Kind.SHAPE:
            self.fixed_shapes.update(call.outputs)
            if call.inputs[0] in self.fixed_shapes:
                self.fixed_values.update(call.outputs)
        elif self.fixed_values.issuperset(call.reads) and not is_random(call):
            self.fixed_shapes.update(call.outputs)
            self.fixed_values.update(call.outputs)
        elif self.fixed_shapes.issuperset(call.reads) and self.fixed_values.issuperset(_shape_parameters(call)):
            self.fixed_shapes.update(call.outputs)
        return results

    def _record(self, name: str, value: Value) -> None:
        if isinstance(value, list):
            self.sequences.add(name)
            value = value[0] if value else None
        if isinstance(value, np.ndarray):
            self.shapes[name] = value.shape
            if value.size <= _MAX_PARAMETER_SIZE:
                self.values[name] = value.copy()  # A view would keep a large tensor alive.


def _shape_parameters(call: Call) -> list[str]:
    if call.bodies:
        return list(call.reads)
    first = _FIRST_SHAPE_PARAMETER.get(call.op, len(call.inputs))
    return [name for name in call.inputs[first:] if name]


def run_sample(model: ir.Model, batch_axes: Mapping[str, int], facts: Facts) -> SampleRun:
    """Runs the model on one made-up sample. The user's inputs play no part, so the edit is the same for all."""
    program = flatten(model)
    fixed = {name_of(value) for value in model.graph.inputs if None not in _sizes(value, batch_axes)}
    errors = []
    try:
        require_supported(program)
        for inputs in _made_up_inputs(model, batch_axes):
            try:
                return SampleRun(program, inputs, fixed, facts)
            except ModelError as error:
                errors.append(str(error))
    except UnsupportedError as error:
        errors.append(str(error))
    is_dynamic = len(fixed) < len(model.graph.inputs)
    remedy = " If it runs only at certain sizes, fix its other dimensions first, with set-shapes." if is_dynamic else ""
    raise Decline(f"the batch is followed through a run of the model, and that fails: {errors[0]}{remedy}")


def _sizes(value: ir.Value, batch_axes: Mapping[str, int]) -> list[int | None]:
    """An input's sizes at a batch of 1, with None for those that are dynamic."""
    found = declared(value)
    if found.dtype is None or found.shape is None:
        raise Decline(f"the input '{found.name}' is no tensor of a known rank")
    sizes = [dim if isinstance(dim, int) and dim else None for dim in found.shape]
    if found.name in batch_axes:
        sizes[batch_axes[found.name]] = 1
    return sizes


def _made_up_inputs(model: ir.Model, batch_axes: Mapping[str, int]) -> Iterator[dict[str, Array]]:
    """Sets of inputs to try, in order. A decoder's mask covers its past and its new tokens, so it is tried doubled."""
    tried = []
    for size in _TRIAL_SIZES:
        for mask_size in (size, 2 * size):
            shapes = []
            for value in model.graph.inputs:
                dynamic = mask_size if "mask" in name_of(value).lower() else size
                shapes.append(tuple(each or dynamic for each in _sizes(value, batch_axes)))
            if shapes not in tried:
                tried.append(shapes)
                pairs = zip(model.graph.inputs, shapes, strict=True)
                yield {name_of(value): _made_up(value, shape) for value, shape in pairs}


def _made_up(value: ir.Value, shape: Sizes) -> Array:
    """Ones are valid as indices, masks and lengths alike, and positive floats as data and as scales."""
    if (default := default_of(value)) is not None:
        return to_array(default)
    dtype = declared(value).dtype
    assert dtype is not None
    if is_float(dtype):
        return np.asarray(np.random.default_rng(0).uniform(0.1, 1, shape)).astype(dtype)
    return np.full(shape, "text" if dtype.kind == "O" else 1, dtype)


def output_axes_if_unbaked(single: SampleRun, batch_axes: Mapping[str, int]) -> list[int] | None:
    """Each output's batch axis, if the model takes a batch as it is. None if its nodes must be rewritten.

    The traced sample runs as the second of two, since a size that is baked in tends to pick the first.
    """
    inputs = [
        np.concatenate([_another(array), array], batch_axes[name]) if name in batch_axes else array
        for name, array in single.inputs.items()
    ]
    try:
        outputs = Interpreter().run(single.program, inputs)
    except (ModelError, UnsupportedError):
        return None
    axes = [_axis_of_second_sample(both, one) for both, one in zip(outputs, single.outputs, strict=True)]
    return None if None in axes else [axis for axis in axes if axis is not None]


def _another(sample: Array) -> Array:
    return sample if sample.dtype.kind == "O" else np.zeros_like(sample)


def _axis_of_second_sample(both: Value, one: Value) -> int | None:
    if not isinstance(both, np.ndarray) or not isinstance(one, np.ndarray) or both.ndim != one.ndim:
        return None
    grown = [axis for axis in range(one.ndim) if both.shape[axis] != one.shape[axis]]
    if len(grown) != 1 or both.shape[grown[0]] != 2 or one.shape[grown[0]] != 1:
        return None
    second = np.take(both, [1], grown[0])
    if not is_float(one.dtype):
        return grown[0] if np.array_equal(second, one) else None
    reference = one.astype(np.float64)
    allowed = 1e-2 * np.abs(reference[np.isfinite(reference)]).max(initial=0)
    return grown[0] if np.allclose(second.astype(np.float64), reference, 0, allowed, equal_nan=True) else None
