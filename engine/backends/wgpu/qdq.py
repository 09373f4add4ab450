"""Fuses a QDQ model's QuantizeLinear (Q) and DequantizeLinear (DQ) nodes into the nodes between them.

The format means integer kernels, and runtimes fuse it as they load a model. So this is part of planning, and no pass:

    Q(Relu(Conv(DQ(x), DQ(w), bias)))   →  IntegerConv; MatMul and Gemm alike; the Q and the Relu are optional
    Q(Relu(Add(DQ(a), DQ(b))))          →  one element-wise kernel; other arithmetic and activations alike
    Transpose(DQ(x))                    →  DQ(Transpose(x)), less a Q that undoes it; views, Gather and MaxPool alike

Every value that the program outputs keeps its meaning, so its values can still be compared with the reference's.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array
from onnxscope.engine.ops.fused.elementwise import Instruction
from onnxscope.engine.ops.integer_layers import PLAN_DOMAIN
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.precompute import StandIns, precompute
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.records.operators import Kind

_QUANTIZE = "QuantizeLinear"
_DEQUANTIZE = "DequantizeLinear"
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_BYTE_TYPES = (np.int8, np.uint8)
# Sums of more products of 8-bit differences than this may not fit 32 bits.
_MAX_TERMS = (2**31 - 1) // 255**2


def runnable(program: Program, stand_ins: StandIns = lambda _: None) -> Program:
    """The program as the GPU runs it: with its constant calls folded, and its QDQ groups fused."""
    if not any(_is(call, _DEQUANTIZE) for call in program.calls):
        return precompute(program, stand_ins)

    def keeps(call: Call, operands: Sequence[Array]) -> bool:
        return _is(call, _DEQUANTIZE) and operands[0].dtype in _BYTE_TYPES

    return precompute(_Fusion(precompute(program, stand_ins, keeps)).fused(), stand_ins)


def _is(call: Call, *ops: str) -> bool:
    return call.op in ops and call.domain in ("", MICROSOFT_DOMAIN)


@dataclass(frozen=True)
class _Conversion:
    """A Q or a DQ between float32 and 8 bits, whose parameters are constants."""

    call: Call
    scale: Array  # a scalar, or a vector along `axis`
    zero: Array  # of the same shape, in the integers' type
    axis: int

    @property
    def source(self) -> str:
        return self.call.inputs[0]

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.ndim == 0

    def undoes(self, other: "_Conversion") -> bool:
        """Whether both, which are per tensor, have the same parameters."""
        return bool(self.scale == other.scale and self.zero == other.zero and self.zero.dtype == other.zero.dtype)

    def is_along(self, axis: int, tensor: Array) -> bool:
        """Whether it has one scale for the tensor, or one for each position along this axis."""
        return self.is_per_tensor or (self.axis in (axis, axis - tensor.ndim) and self.scale.size == tensor.shape[axis])


class _Fusion:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._constants = dict(program.constants)
        self._producers = {name: call for call in program.calls for name in call.outputs if name}
        self._readers: dict[str, list[Call]] = defaultdict(list)
        for call in program.calls:
            for name in call.reads:
                self._readers[name].append(call)
        self._absorbed: set[Call] = set()  # the calls after a fused one whose work it does
        self._bypassed: dict[Call, str] = {}  # each DQ whose integers are read directly, with its first such reader

    def fused(self) -> Program:
        calls = []
        for call in self._program.calls:
            if call not in self._absorbed:
                calls += self._moving(call) or [self._computing(call)]
        needed = {*self._program.outputs, *(name for call in calls for name in call.reads)}
        unread = {call: reader for call, reader in self._bypassed.items() if call.outputs[0] not in needed}
        inherited: dict[str, list[str]] = defaultdict(list)
        for call, reader in unread.items():
            inherited[reader] += call.origins
        kept = (call for call in calls if call not in unread)
        calls = [_with_origins(call, inherited[call.name]) if call.name in inherited else call for call in kept]
        return replace(self._program, calls=tuple(calls), constants=self._constants)

    def _computing(self, call: Call) -> Call:
        return self._conv(call) or self._matmul(call) or self._elementwise(call) or call

    def _conv(self, call: Call) -> Call | None:
        if (call.domain, call.op) not in (("", "Conv"), (ENGINE_DOMAIN, "FusedConv")):
            return None
        attributes = dict(call.attributes)
        x, w = self._dequantized_operands(call)
        weight = self._constants.get(w.source) if w else None
        if x is None or w is None or weight is None or weight.ndim < 3 or attributes.pop("layout", "NCHW") != "NCHW":
            return None
        if not x.is_per_tensor or not w.is_along(0, weight) or weight.size > _MAX_TERMS * len(weight):
            return None
        bias, residual, slope = (*call.inputs, "", "", "")[2:5]
        per_channel = (-1, *[1] * (weight.ndim - 2))
        if bias:
            if bias not in self._constants or self._constants[bias].shape != weight.shape[:1]:
                return None
            bias = self._constant(call, "bias", self._constants[bias].reshape(per_channel))
        scale = self._constant(call, "scale", (x.scale * w.scale).reshape(per_channel))
        layer = replace(call, op="IntegerConv", attributes=attributes)
        return self._layer(call, layer, (x, w), w.source, (scale, bias, residual, slope))

    def _matmul(self, call: Call) -> Call | None:
        if call.domain or call.op not in ("MatMul", "Gemm") or call.attributes.get("transA"):
            return None
        a, b = self._dequantized_operands(call)
        if a is None or b is None or not a.is_per_tensor:
            return None
        weight = self._constants.get(b.source)
        is_matrix = weight is not None and weight.ndim == 2
        is_transposed = bool(call.attributes.get("transB"))
        bias = call.inputs[2] if len(call.inputs) > 2 else ""
        if (call.op == "Gemm" and not is_matrix) or (bias and call.attributes.get("beta", 1.0) != 1):
            return None
        b_name = b.source
        if weight is not None and is_matrix:
            columns = 0 if is_transposed else 1
            if not b.is_along(columns, weight) or weight.shape[1 - columns] > _MAX_TERMS:
                return None
            if is_transposed:
                b_name = self._constant(call, "transposed", weight.T)
        elif not b.is_per_tensor:
            return None
        scale = self._constant(call, "scale", a.scale * b.scale * np.float32(call.attributes.get("alpha", 1.0)))
        return self._layer(
            call, replace(call, op="IntegerMatMul", attributes={}), (a, b), b_name, (scale, bias, "", "")
        )

    def _layer(
        self, call: Call, layer: Call, operands: tuple[_Conversion, _Conversion], weight: str, epilogue: Sequence[str]
    ) -> Call:
        """Gives the integer `layer` its inputs, and lets it take in what quantizes the result of `call`."""
        x, w = operands
        zeros = self._constant(call, "x_zero", x.zero), self._constant(call, "w_zero", w.zero)
        inputs = (x.source, weight, *zeros, *epilogue)
        attributes = dict(layer.attributes)
        quantizing = self._quantizing_after(call, takes_relu=not attributes.get("activation"))
        if len(quantizing) > 1:
            attributes["activation"] = "Relu"
        if quantizing:
            inputs += quantizing[-1].inputs[1:]
        fused = replace(layer, domain=PLAN_DOMAIN, inputs=inputs, attributes=attributes)
        return self._group(fused, operands, quantizing)

    def _moving(self, call: Call) -> list[Call]:
        """A call that only picks and moves values does so on the integers, and the DQ before it goes after it."""
        moves = call.operator.has(Trait.VIEW) or call.op in ("Transpose", "Gather", "MaxPool")
        before = self._dequantized(call.inputs[0]) if moves and not call.domain and len(call.outputs) == 1 else None
        if before is None or not before.is_per_tensor or not before.scale > 0:
            return []
        on_integers = replace(call, inputs=(before.source, *call.inputs[1:]))
        quantizing = self._quantizing_after(call, takes_relu=False)
        after = self._conversion(quantizing[0]) if quantizing else None
        if after is not None and after.undoes(before):
            return [self._group(on_integers, [before], quantizing)]
        moved = f"{call.outputs[0]}::integers"
        parameters = self._constant(call, "scale", before.scale), self._constant(call, "zero", before.zero)
        later = replace(before.call, inputs=(moved, *parameters), outputs=call.outputs)
        self._producers[call.outputs[0]] = later
        self._bypassed.setdefault(before.call, "")  # Its origins go with the later DQ.
        return [replace(on_integers, outputs=(moved,)), later]

    def _elementwise(self, call: Call) -> Call | None:
        operator = call.operator
        is_activation = operator.kind is Kind.ACTIVATION and operator.has(Trait.ELEMENTWISE)
        if call.domain or not (is_activation or call.op in _ARITHMETIC):
            return None
        found = {name: self._dequantized(name) for name in call.reads}
        # A constant is dequantized once, before any run.
        before = [each for each in found.values() if each and each.is_per_tensor and each.source not in self._constants]
        quantizing = self._quantizing_after(call, takes_relu=True)
        if not before or not quantizing:
            return None
        chain = [*(each.call for each in before), call, *quantizing]
        results = [each.outputs[0] for each in chain]
        inputs = list(dict.fromkeys(name for each in chain for name in each.reads if name not in results))
        numbers = {name: number for number, name in enumerate((*inputs, *results))}
        steps = [
            Instruction(each.op, [numbers.get(name) for name in each.inputs], dict(each.attributes)).to_text()
            for each in chain
        ]
        fused = replace(call, op="Elementwise", domain=ENGINE_DOMAIN, inputs=tuple(inputs), attributes={"steps": steps})
        return self._group(fused, before, quantizing)

    def _group(self, fused: Call, before: Iterable[_Conversion], quantizing: Sequence[Call]) -> Call:
        """Records that a call reads the integers of the DQs `before` it, and takes in the `quantizing` calls."""
        for each in before:
            self._bypassed.setdefault(each.call, fused.name)
        if not quantizing:
            return fused
        self._absorbed.update(quantizing)
        origins = (name for call in quantizing for name in call.origins)
        return _with_origins(replace(fused, outputs=quantizing[-1].outputs), origins)

    def _quantizing_after(self, call: Call, *, takes_relu: bool) -> list[Call]:
        """The per-tensor Q that alone reads the call's result, with any Relu before it. Empty if there is none."""
        quantizing = []
        reader = self._sole_reader(call)
        if takes_relu and reader is not None and _is(reader, "Relu"):
            quantizing.append(reader)
            reader = self._sole_reader(reader)
        conversion = self._conversion(reader) if reader is not None and _is(reader, _QUANTIZE) else None
        return [*quantizing, conversion.call] if conversion is not None and conversion.is_per_tensor else []

    def _sole_reader(self, call: Call) -> Call | None:
        readers = self._readers[call.outputs[0]]
        return readers[0] if len(readers) == 1 and call.outputs[0] not in self._program.outputs else None

    def _dequantized_operands(self, call: Call) -> list[_Conversion | None]:
        return [self._dequantized(name) for name in (*call.inputs, "", "")[:2]]

    def _dequantized(self, name: str) -> _Conversion | None:
        """The DQ that makes this value."""
        producer = self._producers.get(name)
        return self._conversion(producer) if producer is not None and _is(producer, _DEQUANTIZE) else None

    def _conversion(self, call: Call) -> _Conversion | None:
        """The parameters of a Q or a DQ, if it has a form that can be fused."""
        if any(call.attributes.get(name) for name in ("block_size", "precision", "output_dtype")):
            return None
        _, scale_name, zero_name = (*call.inputs, "", "")[:3]
        scale = self._constants.get(scale_name)
        if scale is None or scale.dtype != np.float32 or scale.ndim > 1:
            return None
        zero = self._constants.get(zero_name) if zero_name else self._implied_zero(call, scale)
        if zero is None or zero.dtype not in _BYTE_TYPES or zero.size != scale.size:
            return None
        shape = () if scale.size == 1 else scale.shape
        return _Conversion(call, scale.reshape(shape), zero.reshape(shape), call.attributes.get("axis", 1))

    def _implied_zero(self, call: Call, scale: Array) -> Array | None:
        """The zero point of a Q or a DQ that names none. None if the integers' type is not known."""
        if call.op == _QUANTIZE:
            return np.zeros(scale.shape, np.uint8)
        source = call.inputs[0]
        if source in self._constants:
            return np.zeros(scale.shape, self._constants[source].dtype)
        producer = self._producers.get(source)
        quantized = self._conversion(producer) if producer is not None and _is(producer, _QUANTIZE) else None
        return None if quantized is None else np.zeros(scale.shape, quantized.zero.dtype)

    def _constant(self, call: Call, role: str, array: Array) -> str:
        """Adds a constant for the fused call, and returns its name."""
        name = f"{call.outputs[0]}::{role}"
        self._constants[name] = np.asarray(array)
        return name


def _with_origins(call: Call, more: Iterable[str]) -> Call:
    return replace(call, origins=tuple(dict.fromkeys((*call.origins, *more))))
