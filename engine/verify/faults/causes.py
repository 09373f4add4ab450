"""Tells why the fewest failing nodes fail. Each cause has an experiment, which cures only a fault of its kind."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.graph.values import Array, name_of
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.common import is_float, widened
from onnxscope.engine.ops.operators import Trait, kind_of, operator_of
from onnxscope.engine.ops.program import Call, Program, Value, map_tensors, tensors_in
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.records.faults import Cause, Fault
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.verify.faults.parts import Nodes, Part, Scope
from onnxscope.engine.verify.faults.trials import Outcome, Tester, Trial
from onnxscope.engine.verify.metrics import named_arrays
from onnxscope.engine.verify.streaming import given_values, results_on_numpy

FLOAT16_MAX = float(np.finfo(np.float16).max)

_MULTIPLYING = (Kind.MATMUL, Kind.CONVOLUTION, Kind.ATTENTION, Kind.RECURRENT)
_ACCUMULATING = (*_MULTIPLYING, Kind.NORMALIZATION, Kind.REDUCTION, Kind.POOLING)
# Two products of a uint8 with a weight up to this size always fit the 16 bits that x86 adds them in.
_MAX_SAFE_WEIGHT = 64
# An error that is no more than this many times what rounding does to the reference is put down to rounding.
_ROUNDING_MARGIN = 4
# Whether a value crosses a quantization step is a matter of chance.
_ROUNDING_DRAWS = 3
# In units of the last place. float32 kernels add up in different orders, and float16 ones mostly round only once.
_FLOAT32_NOISE = 16


def explain(scope: Scope, trial: Trial, alone: Mapping[ir.Node, Outcome], tester: Tester) -> Fault:
    """The fault that a failing trial shows. `alone` has the outcomes of its nodes as parts of their own."""
    assert trial.part is not None
    experiments = _Experiments(scope, trial.part, trial, tester)
    if trial.outcome.breakdown is not None:
        return experiments.fault(trial.outcome.breakdown.cause, _main_node(trial.part.nodes))
    fault = None
    if not tester.ran_out_of_time:
        fault = experiments.saturation() or experiments.overflow() or experiments.rounding() or experiments.fusion()
    if fault is not None:
        return fault
    if tester.ran_out_of_time:
        return experiments.fault(Cause.UNKNOWN, _main_node(trial.part.nodes))
    if len(alone) == len(trial.part.nodes) and all(each.is_negligible for each in alone.values()):
        # Nothing is fused, and each node only rounds differently.
        return experiments.fault(Cause.ROUNDING, trial.part.nodes[-1])
    return experiments.fault(Cause.KERNEL, max(alone, key=lambda node: alone[node].error))


def _main_node(nodes: Nodes) -> ir.Node:
    """The node that a runtime would name a fused kernel after: a matmul or convolution, or the first that computes."""
    return min(nodes, key=lambda node: (kind_of(node) not in _MULTIPLYING, not _computes(node)))


def _computes(node: ir.Node) -> bool:
    return not operator_of(node).has(Trait.DATA_MOVEMENT) and kind_of(node) not in (Kind.CAST, Kind.SHAPE)


class _Experiments:
    """Each method returns the fault if its cause is shown, and otherwise None."""

    def __init__(self, scope: Scope, part: Part, trial: Trial, tester: Tester) -> None:
        self._scope = scope
        self._cutter = scope.cutter
        self._part = part
        self._nodes = part.nodes
        self._trial = trial
        self._tester = tester
        self._operands = scope.all_values_of(self._cutter.inputs_of(part.nodes))

    def fault(
        self, cause: Cause, node: ir.Node, control_error: float | None = None, magnitude: float | None = None
    ) -> Fault:
        outcome = self._trial.outcome
        if outcome.worst is not None:
            problem = outcome.worst.problem
        else:
            problem = outcome.breakdown.message if outcome.breakdown else ""
        return Fault(
            node=name_of(node),
            op=node.op_type,
            nodes=tuple(map(name_of, self._nodes)),
            cause=cause,
            tensor=outcome.worst.name if outcome.worst else "",
            error=outcome.error,
            tolerance=outcome.worst.tolerance if outcome.worst else self._tester.tolerance_for(self._part),
            problem=problem,
            inside=self._scope.inside,
            control_error=control_error,
            magnitude=magnitude,
        )

    def saturation(self) -> Fault | None:
        """The error disappears when the int8 weights of a matmul or convolution are halved."""
        multiplying = tuple(node for node in self._nodes if kind_of(node) in _MULTIPLYING)
        large = [value for value, content in self._operands.items() if _can_saturate(content)]
        # A matmul of two activations has no weights.
        weights = list(filter(self._cutter.is_constant, large)) or large
        if not multiplying or not weights:
            return None
        control = self._with({value: self._operands[value] // 2 for value in weights})
        return self.fault(Cause.SATURATION, multiplying[0], control.error) if control.passes else None

    def overflow(self) -> Fault | None:
        """A float16 value is too large in float32, or a sum inside a kernel is, since smaller inputs cure it."""
        peaks = _float16_peaks(self._part, self._scope.seed, self._tester.in_float16)
        if not peaks:
            return None
        control = self._with_smaller_inputs()
        control_error = control.error if control.passes else None
        for node in self._nodes:
            peak = peaks.get(origins_of(node)[0], 0.0)
            if peak > FLOAT16_MAX and (control.passes or self._shows_overflow()):
                return self.fault(Cause.OVERFLOW, node, control_error, peak)
        summing = [node for node in self._nodes if origins_of(node)[0] in peaks and kind_of(node) in _ACCUMULATING]
        squares = (np.square(each, dtype=np.float64).sum() for each in self._float_inputs().values())
        if summing and control.passes and max(squares) > FLOAT16_MAX:
            return self.fault(Cause.OVERFLOW, summing[0], control_error)
        return None

    def rounding(self) -> Fault | None:
        """The reference moves about as far when its inputs change in their last places. One node has no such excuse."""
        worst = self._trial.outcome.worst
        if len(self._nodes) == 1 or worst is None or worst.wrong_shape:
            return None
        for seed in range(_ROUNDING_DRAWS):
            drift = self._drift(worst.name, np.random.default_rng(seed))
            if drift * _ROUNDING_MARGIN >= min(worst.error, 1):
                return self.fault(Cause.ROUNDING, self._nodes[-1], drift)
        return None

    def fusion(self) -> Fault | None:
        """The error disappears when the tensors between the nodes are outputs, which no fused kernel can give."""
        results = self._cutter.results_of(self._nodes)
        inner = set(results).difference(self._cutter.outputs_of(self._nodes))
        if not inner:
            return None
        control = self._tester.trial(self._scope, self._nodes, results).outcome
        if not control.passes:
            return None
        fused_away = tuple(node for node in self._nodes if _computes(node) and not inner.isdisjoint(node.outputs))
        return self.fault(Cause.FUSION, _main_node(fused_away or self._nodes), control.error)

    def _drift(self, output: str, random: np.random.Generator) -> float:
        """How far an output of the reference moves when the float operands change in their last places."""
        # Weights count too, since a part may read only indices.
        floats = {value: each for value, each in self._operands.items() if _is_float_array(each)}
        chosen = [value for value in floats if not self._is_exact(value)]
        noisy = {value: self._rounded(floats[value], random) for value in chosen}
        part = self._scope.cut(self._nodes, self._cutter.outputs_of(self._nodes), noisy)
        try:
            results = self._scope.reference.run(part.program, part.arguments, self._scope.seed)
        except (ModelError, UnsupportedError):
            return 0.0
        moved = named_arrays(part.program.outputs, results)
        if output not in moved:
            return 0.0
        drift = self._tester.worst_error(part, {output: moved[output]}, {output: self._trial.expected[output]})
        return 0.0 if drift.problem else drift.error

    def _is_exact(self, value: ir.Value) -> bool:
        """Whether it is a constant scalar, such as an exponent or a limit, other than a scale for dequantizing."""
        is_scale = any(reader.op_type == "DequantizeLinear" for reader in value.consumers())
        return self._cutter.is_constant(value) and self._operands[value].size == 1 and not is_scale

    def _with(self, replaced: Mapping[ir.Value, Value]) -> Outcome:
        return self._tester.trial(self._scope, self._nodes, replaced=replaced).outcome

    def _float_inputs(self) -> dict[ir.Value, Array]:
        inputs = {value: content for value, content in self._operands.items() if not self._cutter.is_constant(value)}
        return {value: each for value, each in inputs.items() if _is_float_array(each)}

    def _with_smaller_inputs(self) -> Outcome:
        """The outcome with the inputs scaled down to at most 1, by a power of two, which rounds nothing."""
        inputs = self._float_inputs()
        peak = _peak(inputs.values())
        if peak <= 1:
            return Outcome()
        factor = 2.0 ** -np.ceil(np.log2(peak))
        return self._with({value: np.asarray(x.astype(np.float64) * factor, x.dtype) for value, x in inputs.items()})

    def _shows_overflow(self) -> bool:
        """Whether a tensor of the tested runtime holds infinity or NaN, or reaches the limit at which some clip."""
        exposed = self._tester.trial(self._scope, self._nodes, self._cutter.results_of(self._nodes))
        arrays = (array for array in (*self._trial.got.values(), *exposed.got.values()) if is_float(array.dtype))
        return any((~np.isfinite(array) | (np.abs(array) >= FLOAT16_MAX)).any() for array in arrays)

    def _rounded(self, array: Array, random: np.random.Generator) -> Array:
        """The array, moved by a few units in the last place that the runtime under test computes with."""
        dtype = np.dtype(np.float16) if self._tester.in_float16 else array.dtype
        size = float(ml_dtypes.finfo(dtype).eps) * (1 if dtype.itemsize <= 2 else _FLOAT32_NOISE)
        return np.asarray(array * (1 + random.uniform(-size, size, array.shape))).astype(array.dtype)


def _is_float_array(value: Value) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype)


def _can_saturate(value: Value) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype != np.int8 or value.ndim < 2:
        return False
    return bool(np.abs(value.astype(np.int16)).max(initial=0) > _MAX_SAFE_WEIGHT)


def _peak(values: Iterable[Value]) -> float:
    """The largest finite magnitude among the floats."""
    arrays = (array for value in values for array in tensors_in(value) if is_float(array.dtype))
    return max((float(np.abs(array[np.isfinite(array)]).max(initial=0)) for array in arrays), default=0.0)


def _float16_peaks(part: Part, seed: int, all_in_float16: bool) -> dict[str, float]:
    """For each node that computes in float16, the largest value that it would read or give in float32.

    A node goes by its first origin, which the calls of a function's body share with it.
    """
    program = part.program
    calls = tuple(map(_in_float32, program.calls))
    wide = Program(program.inputs, program.outputs, calls, {name: widened(x) for name, x in program.constants.items()})
    wide_feeds = Feeds(tuple(map_tensors(value, widened) for value in part.arguments), (), seed)
    values = given_values(wide, wide_feeds)
    peaks: dict[str, float] = {}
    try:
        as_typed = results_on_numpy(program, Feeds(part.arguments, (), seed))
        for (call, results), (_, wide_results) in zip(as_typed, results_on_numpy(wide, wide_feeds), strict=True):
            values.update(wide_results)
            if all_in_float16 or any(array.dtype == np.float16 for array in tensors_in(list(results.values()))):
                peak = _peak(values[name] for name in (*call.reads, *results))
                peaks[call.origins[0]] = max(peak, peaks.get(call.origins[0], 0.0))
    except (ModelError, UnsupportedError):
        return {}
    return peaks


def _in_float32(call: Call) -> Call:
    if call.op == "Cast" and call.attributes.get("to") == ir.DataType.FLOAT16:
        return replace(call, attributes={**call.attributes, "to": ir.DataType.FLOAT.value})
    return call
