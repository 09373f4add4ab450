"""Finds out why a provider left a node to the CPU, from its list of kernels and from its log."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.graph.value_types import TensorType
from onnxscope.engine.ops.program import Call
from onnxscope.engine.ops.standard_bodies import schema_of
from onnxscope.engine.records.placement import RefusalCause

Verdict = tuple[RefusalCause, str]

_UNKNOWN: Verdict = (RefusalCause.UNKNOWN, "unknown")
_FORCED = re.compile(r"Force (fallback to )?CPU execution for node: (.*?)(?: because|\r?$)", re.MULTILINE)
# QNN lists the nodes that it rejects together, and then one reason.
_REJECTION = re.compile(r"Validation FAILED for .*\n((?:\tOperator type: .*\n)+)\tREASON : (.*)")
_REJECTED_NODE = re.compile(r"Node name: (.*) Node index: \d+")
_LACKS_OPERATOR = re.compile(r"Operators of type `\w+` are not supported")
_NEEDS_SHAPES = re.compile(r"Cannot get shape|[Dd]ynamic shape")
_MAX_REASON_LENGTH = 200


class Refusals:
    """`kernels` are the provider's kernel definitions, of which one that compiles has none."""

    def __init__(self, title: str, kernels: Sequence[Any], log: str, facts: Facts) -> None:
        self._title = title
        self._facts = facts
        self._kernels = defaultdict(list)
        for kernel in kernels:
            # A kernel for channels-last tensors has a domain of its own.
            domain = "" if kernel.domain == "com.ms.internal.nhwc" else kernel.domain
            self._kernels[domain, kernel.op_name].append(kernel)
        self._forced = {name: bool(is_judgement) for is_judgement, name in _FORCED.findall(log)}
        self._rejected = {
            name: reason.strip() for nodes, reason in _REJECTION.findall(log) for name in _REJECTED_NODE.findall(nodes)
        }

    def why(self, name: str, op: str, call: Call | None) -> Verdict:
        """The reason for the node that ONNX Runtime knows by this name and operator. `call` is ours, if we have it."""
        if name in self._forced:
            if self._forced[name]:
                return RefusalCause.FORCED, "ONNX Runtime judged the CPU to be faster, since its inputs are there"
            return RefusalCause.FORCED, "a provider option puts it on the CPU"
        if name in self._rejected:
            return self._from_rejection(op, call, self._rejected[name])
        if not self._kernels:
            return _UNKNOWN
        if all(op != known for _, known in self._kernels):
            return RefusalCause.NO_KERNEL, f"{self._title} has no kernel for {op}"
        return self._from_kernels(call) if call is not None and call.op == op else _UNKNOWN

    def _from_rejection(self, op: str, call: Call | None, said: str) -> Verdict:
        if _LACKS_OPERATOR.search(said):
            return RefusalCause.NO_KERNEL, f"{self._title} does not support {op}"
        if _NEEDS_SHAPES.search(said):
            return RefusalCause.DYNAMIC_SHAPE, f"{self._title} needs fixed shapes"
        operands = self._describe_operands(call)
        return RefusalCause.REJECTED, f'{self._title} rejects {op}{operands}: "{said[:_MAX_REASON_LENGTH]}"'

    def _describe_operands(self, call: Call | None) -> str:
        """Words such as " on float32 and int64", or none if the types are not known."""
        types = dict.fromkeys(str(found) for name in (call.inputs if call else ()) if (found := self._type_of(name)))
        return f" on {' and '.join(types)}" if types else ""

    def _from_kernels(self, call: Call) -> Verdict:
        schema = schema_of(call)
        kernels = self._kernels.get((call.domain, call.op))
        if schema is None or not kernels:
            return _UNKNOWN
        current = [each for each in kernels if _implements(each.version_range, schema.since_version)]
        if not current:
            return RefusalCause.OPSET, f"{self._title} has no kernel for the {call.op} of opset {call.version}"
        lacking = [list(self._types_lacking(call, schema, kernel)) for kernel in current]
        if all(lacking):
            nearest = min(lacking, key=len)
            types = " and ".join(dict.fromkeys(nearest))
            return RefusalCause.TYPE, f"{self._title} has no {call.op} for {types}"
        return _UNKNOWN

    def _types_lacking(self, call: Call, schema: Any, kernel: Any) -> Iterator[str]:
        """The call's types that this kernel does not take."""
        for names, formals in ((call.inputs, schema.inputs), (call.outputs, schema.outputs)):
            for index, name in enumerate(names):
                allowed = kernel.type_constraints.get(formals[min(index, len(formals) - 1)].type_str)
                found = self._type_of(name)
                if allowed and found and f"tensor({found.element.name.lower()})" not in allowed:
                    yield str(found)

    def _type_of(self, name: str) -> TensorType | None:
        fact = self._facts.get(name)
        found = fact and (fact.type or fact.likely_type)
        return found if isinstance(found, TensorType) else None


def _implements(versions: tuple[int, int], since: int) -> bool:
    """ONNX Runtime's rule, by which a kernel without a last version is for its first version alone."""
    first, last = versions
    return first == since or (last != 2**31 - 1 and first <= since <= last)
