"""Findings about the QuantizeLinear (Q) and DequantizeLinear (DQ) nodes that a runtime did not fuse.

The profile tells which of them ran as kernels of their own, and the graph around those tells the likely cause.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto

import numpy as np

from onnxscope.engine.ops.operators import Trait, find_operator_in_any_domain
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.profile import Finding, FindingAction, KernelRecord, Profile, has_kernel_times
from onnxscope.engine.text.wording import counted, listed

_QUANTIZE = "QuantizeLinear"
_DEQUANTIZE = "DequantizeLinear"
_LAYER_KINDS = (Kind.CONVOLUTION, Kind.MATMUL)


class _Cause(Enum):
    """Why a node runs in floats, though it reads quantized values."""

    LEVEL = auto()
    ONLY_WEIGHTS = auto()
    OTHER_TYPE = auto()
    FLOAT_RESULT = auto()
    SIGNED = auto()
    OTHER_FORM = auto()
    BATCH_NORM = auto()
    NO_LAYER = auto()


_EXPLANATIONS = {
    _Cause.LEVEL: (
        "at this optimization level",
        "ONNX Runtime makes integer kernels from the level `extended` on. Profile at the level that you ship with.",
    ),
    _Cause.ONLY_WEIGHTS: (
        "on weights that are dequantized in every run",
        "Quantize their inputs too, or use quantize-dynamic or quantize-weights, whose kernels read them as stored.",
    ),
    _Cause.OTHER_TYPE: (
        "on operands that are not 8-bit integers",
        "This runtime has no integer kernel for them. Quantize to 8 bits, or leave these nodes in float.",
    ),
    _Cause.FLOAT_RESULT: (
        "with no QuantizeLinear right after them",
        "An integer convolution needs its result quantized too. Fold what follows it before you quantize, as fold-bn "
        "does, or use a quantizer that puts a pair after each one, as quantize-static does.",
    ),
    _Cause.SIGNED: (
        "on int8 activations",
        "On x86, ONNX Runtime's CPU provider fuses int8 activations only where one node reads them. "
        "Quantize activations as uint8.",
    ),
    _Cause.OTHER_FORM: (
        "though their operands are quantized",
        "This runtime has no integer kernel for this form. Most need one scale for the input, one for each output "
        "channel of the weight, and an int32 bias. Or leave these nodes in float.",
    ),
    _Cause.BATCH_NORM: (
        "between quantized nodes",
        "Fold them into their convolutions before you quantize, as fold-bn does.",
    ),
    _Cause.NO_LAYER: (
        "between quantized nodes",
        "Their pairs cost time and accuracy, and save nothing. Exclude these operators from quantization.",
    ),
}


def unfused_findings(profile: Profile, program: Program) -> list[Finding]:
    """A finding for each cause of unfused pairs, the costliest first. `program` is the one that was profiled."""
    is_reference = profile.has_own_kernels and profile.adapter is None  # It is meant to run each node as written.
    if is_reference or not has_kernel_times(profile.kernels):
        return []
    kernels = [kernel for kernel in profile.kernels if kernel.is_timed]
    if not any(kernel.op == _DEQUANTIZE for kernel in kernels):
        return []
    return sorted(_Survey(profile, program, kernels).findings(), key=lambda each: -(each.cost_ms or 0))


class _Survey:
    def __init__(self, profile: Profile, program: Program, kernels: Sequence[KernelRecord]) -> None:
        self._profile = profile
        self._calls = list(program.all_calls())
        graphs = [program, *(body for call in self._calls for body in call.bodies)]
        self._constants = {name: array for graph in graphs for name, array in graph.constants.items()}
        self._producers = {name: call for call in self._calls for name in call.outputs if name}
        self._readers: dict[str, list[Call]] = defaultdict(list)
        for call in self._calls:
            for name in call.inputs:
                self._readers[name].append(call)
        self._kernels: dict[str, list[KernelRecord]] = defaultdict(list)
        for kernel in kernels:
            self._kernels[kernel.name].append(kernel)
        conversions = (call for call in self._calls if call.op in (_QUANTIZE, _DEQUANTIZE))
        # A pass may give a conversion the origin of the node that it was put beside.
        self._original_conversions = {call.name for call in conversions if call.name in call.origins}

    def findings(self) -> Iterator[Finding]:
        in_floats: dict[_Cause, list[Call]] = defaultdict(list)
        conversions: dict[_Cause, list[Call]] = defaultdict(list)
        counted_once: set[Call] = set()
        # Layers come first, so that a conversion which several nodes read counts for the one that matters.
        for call in sorted(self._calls, key=lambda each: each.operator.kind not in _LAYER_KINDS):
            before, after = self._unfused_around(call)
            # A DQ with no Q after its reader is only where a quantized region ends.
            if not before or not (after or call.operator.kind in _LAYER_KINDS) or not self._runs_in_floats(call):
                continue
            cause = self._cause(call)
            if cause is not None:
                in_floats[cause].append(call)
                conversions[cause] += [each for each in dict.fromkeys((*before, *after)) if each not in counted_once]
                counted_once.update(before, after)
        for cause, calls in in_floats.items():
            yield self._finding(cause, calls, conversions[cause])

    def _finding(self, cause: _Cause, calls: Sequence[Call], conversions: Sequence[Call]) -> Finding:
        circumstance, advice = _EXPLANATIONS[cause]
        operators = listed(list(dict.fromkeys(call.op for call in calls)), 3)
        title = f"Unfused Q and DQ: {counted(len(calls), 'node')} ({operators}) ran in floats {circumstance}"
        # Fusing would speed up a layer itself, and for other nodes it would save only the conversions.
        affected = [*(call for call in calls if call.operator.kind in _LAYER_KINDS), *conversions]
        cost_ms = sum(kernel.time_ms for call in affected for kernel in self._kernels[call.name])
        names = tuple(call.name for call in (*calls, *conversions))
        return Finding("unfused", title, cost_ms, advice, names, action=FindingAction.SELECT)

    def _unfused_around(self, call: Call) -> tuple[list[Call], list[Call]]:
        """The DQs before a call and the Qs after it that ran as kernels of their own."""
        if call.op in (_QUANTIZE, _DEQUANTIZE):
            return [], []
        before = [each for name in call.inputs if (each := self._dequantizer(name)) is not None]
        return list(filter(self._ran_alone, before)), list(filter(self._ran_alone, self._quantizers(call)))

    def _ran_alone(self, conversion: Call) -> bool:
        return any(kernel.op == conversion.op for kernel in self._kernels.get(conversion.name, ()))

    def _runs_in_floats(self, call: Call) -> bool:
        """Whether the call has kernels, and none of them computes on integers or converts by itself."""
        kernels = self._kernels.get(call.name, ())
        for kernel in kernels:
            is_integer = find_operator_in_any_domain(kernel.op).has(Trait.QUANTIZED)
            # A kernel of no known kind, such as a provider's whole partition, may do anything.
            if is_integer or kernel.kind is Kind.OTHER or not self._original_conversions.isdisjoint(kernel.nodes):
                return False
        return bool(kernels)

    def _cause(self, call: Call) -> _Cause | None:
        """None for a layer that was not meant to be quantized, since its weights are floats."""
        is_layer = call.operator.kind in _LAYER_KINDS
        operands = [self._dequantizer(name) for name in (*call.inputs, "")[:2]]
        activation, weight = operands
        if is_layer and weight is None:
            return None
        options = self._profile.runtime_options
        if options is not None and options.level in ("none", "basic"):
            return _Cause.LEVEL
        if not is_layer:
            return _Cause.BATCH_NORM if call.op == "BatchNormalization" else _Cause.NO_LAYER
        if activation is None:
            return _Cause.ONLY_WEIGHTS if weight is not None and self._is_constant(weight.inputs[0]) else None
        types = [self._stored_type(each) for each in operands if each is not None]
        if any(each is not None and each not in (np.int8, np.uint8) for each in types):
            return _Cause.OTHER_TYPE
        if self._profile.has_own_kernels:
            return _Cause.OTHER_FORM
        if call.operator.kind is Kind.CONVOLUTION and not self._quantizers(call):
            return _Cause.FLOAT_RESULT
        is_on_cpu = self._kernels[call.name][0].device == "cpu"
        if is_on_cpu and self._meets_shared_int8(call, activation):
            return _Cause.SIGNED
        return _Cause.OTHER_FORM

    def _meets_shared_int8(self, call: Call, activation: Call) -> bool:
        """Whether the call's input or its result is int8, and has several readers."""
        after = (each for quantize in self._quantizers(call) for each in self._readers[quantize.outputs[0]])
        for dequantize in (activation, *(each for each in after if each.op == _DEQUANTIZE)):
            branches = len(self._readers[dequantize.inputs[0]]) * len(self._readers[dequantize.outputs[0]])
            if self._stored_type(dequantize) == np.int8 and branches > 1:
                return True
        return False

    def _dequantizer(self, name: str) -> Call | None:
        """The DQ that a value comes from, through any nodes that only move it."""
        producer = self._producers.get(name)
        while producer is not None and (producer.operator.has(Trait.VIEW) or producer.op in ("Transpose", "MaxPool")):
            producer = self._producers.get(producer.inputs[0])
        return producer if producer is not None and producer.op == _DEQUANTIZE else None

    def _quantizers(self, call: Call) -> list[Call]:
        """The Qs that read a call's result, directly or through the activations that runtimes fold into them."""
        readers = self._readers[call.outputs[0]] if call.outputs else []
        if len(readers) == 1 and readers[0].op in ("Relu", "Clip"):
            readers = self._readers[readers[0].outputs[0]]
        return [each for each in readers if each.op == _QUANTIZE]

    def _is_constant(self, name: str) -> bool:
        """Whether a quantized value is stored, or is a stored one that the graph quantizes."""
        producer = self._producers.get(name)
        return (producer.inputs[0] if producer is not None and producer.op == _QUANTIZE else name) in self._constants

    def _stored_type(self, dequantize: Call) -> np.dtype | None:
        source, _, zero = (*dequantize.inputs, "")[:3]
        stored = self._constants.get(zero, self._constants.get(source))
        return None if stored is None else stored.dtype
