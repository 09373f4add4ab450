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

# It wraps its fused kernels in these.
_GLUE_OPS = names_with(Trait.VIEW) | {"Cast", "Transpose"}
# Its fusions grow around a node of one of these kinds.
_ANCHOR_KINDS = (Kind.CONVOLUTION, Kind.MATMUL, Kind.POOLING, Kind.RESIZE)
_TAILS = ("Add", "Sum", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Identity")
_NCHWC = re.compile(r"(_(bn|mul))?_nchwc(_token_\d+)?$")
_TOKEN = re.compile(r"_token_\d+$")


@dataclass(frozen=True)
class OrtNode:
    """Of the graph that ONNX Runtime optimized."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Attribution:
    def __init__(self, program: Program, optimized: Mapping[str, OrtNode], kernels: Sequence[OrtKernel]) -> None:
        calls = list(program.all_calls())
        self._by_name, self._order = {call.name: call for call in calls}, {call: at for at, call in enumerate(calls)}
        self._producer = {name: call for call in calls for name in call.outputs if name}
        self._consumers: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            for name in call.reads:
                self._consumers[name].append(call)
        self._optimized, self._owner = optimized, dict[Call, str]()
        self._reordered = {
            n.inputs[0]: n.outputs[0] for n in optimized.values() if n.op in INSERTED_OPS and n.inputs and n.outputs
        }
        ops = {kernel.name: kernel.op for kernel in kernels if kernel.op not in INSERTED_OPS}
        self._calls: dict[str, list[Call]] = {name: [] for name in ops}
        # Surer signs go first: each kernel's own node, then what it writes, and only then what lies between kernels.
        for name in (name for name, op in ops.items() if name in self._by_name and self._by_name[name].op in op):
            self._claim(name, [self._by_name[name]])
        for name in ops:
            self._claim(name, self._writers(name))
        products = [name for name, op in ops.items() if _is_product(op)]
        for name in products:
            self._claim_upstream(name, up_to_a_product=True)
        for name in (name for name in reversed(products) if _NCHWC.search(name)):
            self._claim_tail(name)
        fused = [
            n for n, op in ops.items() if op not in _GLUE_OPS and not (n in self._by_name and self._by_name[n].op == op)
        ]
        for name in fused:
            # Glue that only passes a fused result on leaves the nodes behind it to the kernel that did the work.
            self._claim(name, self._passed_on(name), steal=True)
        following = dict(pairwise(ops))
        for name in (name for name in reversed(fused) if not self._calls[name]):
            self._claim(name, self._feeding(self._readers(name) or [following.get(name, "")]))
        for name in sorted(fused, key=set(products).__contains__):
            self._claim_upstream(name, up_to_a_product=False)

    def record(self, kernel: OrtKernel) -> KernelRecord:
        calls = sorted(self._calls.get(kernel.name, ()), key=self._order.__getitem__)
        main = next((call for call in calls if _is_product(call.op)), calls[0] if calls else None)
        inserted = kernel.op in INSERTED_OPS or (not calls and kernel.op in _GLUE_OPS and bool(self._optimized))
        provider = kernel.provider.removesuffix("ExecutionProvider")
        return KernelRecord(
            name=main.name if main else kernel.name,
            op=kernel.op,
            kind=kind_of_kernel(kernel.op),
            nodes=tuple(dict.fromkeys(origin for call in calls for origin in call.origins)),
            device="cpu" if provider in ("CPU", "") else "gpu",
            clock="host",
            time_ms=kernel.time_ms,
            flops=0,
            bytes=_traffic(kernel),
            variant=f"{provider}: {kernel.name}" if calls else INSERTED if inserted else UNMATCHED,
            shapes=kernel.shapes,
        )

    def _written(self, name: str) -> tuple[str, ...]:
        return self._optimized[name].outputs if name in self._optimized else ()

    def _writers(self, name: str) -> Iterator[Call]:
        """By the tensors that it writes, or by the tensor or the node that its name starts with."""
        written = [self._reordered.get(each, each) for each in self._written(name)]
        yield from (self._producer[each] for each in (*written, _NCHWC.sub("", name)) if each in self._producer)
        stem = _TOKEN.sub("", name).removeprefix("fused ")
        for start in (stem, stem.removesuffix("_quant"), stem.rstrip("/").rpartition("/")[0]):
            if start in self._by_name:
                yield self._by_name[start]

    def _passed_on(self, name: str) -> Iterator[Call]:
        """A product's result may reach its old name only through a Reshape that was put in after it."""
        written = set(self._written(name))
        if written and written.isdisjoint(self._producer):
            for other, node in self._optimized.items():
                if node.op in _GLUE_OPS and other not in self._by_name and not written.isdisjoint(node.inputs):
                    yield from (call for call in self._calls.get(other, ()) if call.op != node.op)

    def _readers(self, name: str) -> list[str]:
        written = {new for each in self._written(name) for new in (each, self._reordered.get(each))}
        return [other for other, node in self._optimized.items() if not written.isdisjoint(node.inputs)]

    def _feeding(self, kernels: Iterable[str]) -> list[Call]:
        """A kernel with neither a known name nor a known tensor does what lies just before those that read it."""
        reads = (each for kernel in kernels for call in self._calls.get(kernel, ()) for each in call.reads)
        return [self._producer[each] for each in reads if each in self._producer]

    def _claim(self, name: str, calls: Iterable[Call], *, steal: bool = False) -> None:
        for call in list(calls):
            if steal and call in self._owner:
                self._calls[self._owner.pop(call)].remove(call)
            if call not in self._owner:
                self._owner[call] = name
                self._calls[name].append(call)

    def _claim_upstream(self, name: str, *, up_to_a_product: bool) -> None:
        for call in (pending := list(self._calls[name])):
            if up_to_a_product and any(_is_product(each.op) for each in self._calls[name]):
                return
            for source in (self._producer[each] for each in call.reads if each in self._producer):
                if source not in self._owner:
                    self._claim(name, [source])
                    pending.append(source)

    def _claim_tail(self, name: str) -> None:
        """A blocked convolution takes in the sum and the activation after it, and keeps its name."""
        last = max(self._calls[name], key=self._order.__getitem__, default=None)
        while last is not None and len(readers := self._consumers[last.outputs[0]]) == 1 and readers[0].op in _TAILS:
            last = readers[0] if self._owner.get(readers[0], name) == name else None
            self._claim(name, readers if last else ())


def _is_product(op: str) -> bool:
    return kind_of_kernel(op) in _ANCHOR_KINDS


def _traffic(kernel: OrtKernel) -> int:
    """The bytes that the kernel reads and writes. A view moves nothing, and a gather only what it picks."""
    operator = find_operator_in_any_domain(kernel.op)
    if operator.has(Trait.VIEW) or operator.kind is Kind.SHAPE:
        return 0
    if operator.has(Trait.GATHERS):
        return 2 * kernel.written_bytes
    return kernel.read_bytes + kernel.written_bytes
