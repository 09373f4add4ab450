"""Finds the nodes whose work each of ONNX Runtime's kernels does. Most of its kernels are not named after one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from onnxscope.engine.backends.onnxruntime.kernel_names import INSERTED_OPS, kind_of_kernel
from onnxscope.engine.backends.onnxruntime.profile_reader import OrtKernel
from onnxscope.engine.ops.operators import Trait, find_operator_in_any_domain, names_with
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.profile import INSERTED, UNMATCHED, KernelRecord

# ONNX Runtime wraps its fused kernels in these.
_GLUE_OPS = names_with(Trait.VIEW) | {"Cast", "Transpose"}
# Its fusions grow around a node of one of these kinds.
_ANCHOR_KINDS = (Kind.CONVOLUTION, Kind.MATMUL, Kind.POOLING, Kind.RESIZE)
_EPILOGUE_OPS = (
    "Add",
    "Sum",
    "Relu",
    "LeakyRelu",
    "Clip",
    "Sigmoid",
    "HardSigmoid",
    "HardSwish",
    "Tanh",
    "Identity",
)
_NCHWC = re.compile(r"(_(bn|mul))?_nchwc(_token_\d+)?$")
_TOKEN = re.compile(r"_token_\d+$")


@dataclass(frozen=True)
class OrtNode:
    """A node of the graph that ONNX Runtime optimized."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Attribution:
    """Assigns the nodes of a program to the kernels that ONNX Runtime ran for it."""

    def __init__(self, program: Program, optimized: Mapping[str, OrtNode], kernels: Sequence[OrtKernel]) -> None:
        calls = list(program.all_calls())
        self._by_name = {call.name: call for call in calls}
        self._order = {call: position for position, call in enumerate(calls)}
        self._producer = {name: call for call in calls for name in call.outputs if name}
        self._consumers: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            for name in call.reads:
                self._consumers[name].append(call)
        self._optimized = optimized
        self._reordered: dict[str, str] = {}  # each tensor's name after an inserted layout conversion
        for node in optimized.values():
            if node.op in INSERTED_OPS and node.inputs and node.outputs:
                self._reordered[node.inputs[0]] = node.outputs[0]
        ops = {kernel.name: kernel.op for kernel in kernels if kernel.op not in INSERTED_OPS}
        self._calls: dict[str, list[Call]] = {name: [] for name in ops}
        self._owner: dict[Call, str] = {}  # the kernel that has claimed each call
        self._assign(ops)

    def _assign(self, ops: Mapping[str, str]) -> None:
        """Lets each kernel claim its calls. `ops` has the kernels' operators by name, in running order.

        Surer signs go first: each kernel's own node, then what it writes, and only then what lies between kernels.
        """
        for name, op in ops.items():
            if name in self._by_name and self._by_name[name].op in op:
                self._claim(name, [self._by_name[name]])
        for name in ops:
            self._claim(name, self._writers(name))
        anchors = [name for name, op in ops.items() if _is_anchor(op)]
        for name in anchors:
            self._claim_upstream(name, up_to_an_anchor=True)
        for name in reversed(anchors):
            if _NCHWC.search(name):
                self._claim_epilogue(name)
        fused = [name for name, op in ops.items() if self._is_fused(name, op)]
        for name in fused:
            # Glue that only passes a fused result on leaves the nodes behind it to the kernel that did the work.
            self._claim(name, self._passed_on(name), steal=True)
        following = dict(pairwise(ops))
        for name in reversed(fused):
            if not self._calls[name]:
                readers = self._readers(name) or [following.get(name, "")]
                self._claim(name, self._feeding(readers))
        anchors_last = sorted(fused, key=lambda name: _is_anchor(ops[name]))
        for name in anchors_last:
            self._claim_upstream(name, up_to_an_anchor=False)

    def _is_fused(self, name: str, op: str) -> bool:
        is_original = name in self._by_name and self._by_name[name].op == op
        return op not in _GLUE_OPS and not is_original

    def record(self, kernel: OrtKernel) -> KernelRecord:
        """A kernel's record, named after its main node."""
        calls = sorted(self._calls.get(kernel.name, ()), key=lambda call: self._order[call])
        provider = kernel.provider.removesuffix("ExecutionProvider")
        name = kernel.name
        if calls:
            main = next((call for call in calls if _is_anchor(call.op)), calls[0])
            name = main.name
            variant = f"{provider}: {kernel.name}"
        elif kernel.op in INSERTED_OPS or (kernel.op in _GLUE_OPS and self._optimized):
            variant = INSERTED
        else:
            variant = UNMATCHED
        return KernelRecord(
            name=name,
            op=kernel.op,
            kind=kind_of_kernel(kernel.op),
            nodes=tuple(dict.fromkeys(origin for call in calls for origin in call.origins)),
            device="cpu" if provider in ("CPU", "") else "gpu",
            clock="host",
            time_ms=kernel.time_ms,
            flops=0,
            bytes=_traffic(kernel),
            variant=variant,
            shapes=kernel.shapes,
        )

    def _written(self, name: str) -> tuple[str, ...]:
        return self._optimized[name].outputs if name in self._optimized else ()

    def _writers(self, name: str) -> Iterator[Call]:
        """The calls that produce what a kernel writes, or the tensor or the node that its name starts with."""
        written = [self._reordered.get(each, each) for each in self._written(name)]
        yield from self._producers([*written, _NCHWC.sub("", name)])
        stem = _TOKEN.sub("", name).removeprefix("fused ")
        for start in (stem, stem.removesuffix("_quant"), stem.rstrip("/").rpartition("/")[0]):
            if start in self._by_name:
                yield self._by_name[start]

    def _passed_on(self, name: str) -> Iterator[Call]:
        """The calls claimed by inserted glue that reads this kernel's result.

        A GEMM's result may reach its original name only through a Reshape that was put in after it.
        """
        written = set(self._written(name))
        if written and written.isdisjoint(self._producer):
            for other, node in self._optimized.items():
                if node.op in _GLUE_OPS and other not in self._by_name and not written.isdisjoint(node.inputs):
                    yield from (call for call in self._calls.get(other, ()) if call.op != node.op)

    def _readers(self, name: str) -> list[str]:
        written = {new for each in self._written(name) for new in (each, self._reordered.get(each))}
        return [other for other, node in self._optimized.items() if not written.isdisjoint(node.inputs)]

    def _feeding(self, kernels: Iterable[str]) -> list[Call]:
        """The calls just before these kernels. A kernel with no known name or tensor does those before its readers."""
        calls = [call for kernel in kernels for call in self._calls.get(kernel, ())]
        return self._producers(tensor for call in calls for tensor in call.reads)

    def _producers(self, tensors: Iterable[str]) -> list[Call]:
        return [self._producer[tensor] for tensor in tensors if tensor in self._producer]

    def _claim(self, name: str, calls: Iterable[Call], *, steal: bool = False) -> None:
        for call in list(calls):
            if steal and call in self._owner:
                self._calls[self._owner.pop(call)].remove(call)
            if call not in self._owner:
                self._owner[call] = name
                self._calls[name].append(call)

    def _claim_upstream(self, name: str, *, up_to_an_anchor: bool) -> None:
        """Claims the unowned calls that lead up to a kernel's own."""
        pending = list(self._calls[name])
        for call in pending:
            if up_to_an_anchor and any(_is_anchor(each.op) for each in self._calls[name]):
                return
            for source in self._producers(call.reads):
                if source not in self._owner:
                    self._claim(name, [source])
                    pending.append(source)

    def _claim_epilogue(self, name: str) -> None:
        """Claims the sum and the activation after a blocked convolution, which fuses them and keeps its name."""
        if not self._calls[name]:
            return
        last = max(self._calls[name], key=lambda call: self._order[call])
        while True:
            readers = self._consumers[last.outputs[0]]
            if len(readers) != 1 or readers[0].op not in _EPILOGUE_OPS:
                return
            last = readers[0]
            if self._owner.get(last, name) != name:
                return
            self._claim(name, [last])


def _is_anchor(op: str) -> bool:
    return kind_of_kernel(op) in _ANCHOR_KINDS


def _traffic(kernel: OrtKernel) -> int:
    """The bytes that the kernel reads and writes. A view moves nothing, and a gather only what it picks."""
    operator = find_operator_in_any_domain(kernel.op)
    if operator.has(Trait.VIEW) or operator.kind is Kind.SHAPE:
        return 0
    if operator.has(Trait.GATHERS):
        return 2 * kernel.written_bytes
    return kernel.read_bytes + kernel.written_bytes
