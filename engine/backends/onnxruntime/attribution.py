"""Finds the nodes whose work each of one graph's kernels does. Most of ONNX Runtime's are not named after one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

from onnxscope.engine.backends.onnxruntime.by_order import operators_in, place_by_order
from onnxscope.engine.backends.onnxruntime.kernel_names import (
    GLUE_OPS,
    INSERTED_OPS,
    NAME_TOKEN,
    is_anchor,
    kind_of_kernel,
)
from onnxscope.engine.backends.onnxruntime.matching import Match
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.records.operators import Kind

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
# What is folded into a convolution's weights, and the activations that only some providers fuse.
_FOLDED_OPS = ("BatchNormalization", "Mul", "Elu", "Gelu", "Softplus", "ThresholdedRelu", "Erf")
# How far before a kernel's readers its own call is looked for.
_MAX_CALLS_SEARCHED = 200
_NCHWC = re.compile(r"(_(bn|mul))?_nchwc(_token_\d+)?$")
# A DequantizeLinear with several readers is copied for each.
_DUPLICATE = re.compile(r"/duplicated(_token_\d+)?$")
# What ONNX Runtime puts before the names in a function or an operator that it inlines, and in a constant If's branch.
_INLINED = "_inlfunc_"
_BRANCH = re.compile(r"^(_if_(then|else)_branch_+)+")


class Attribution:
    """Assigns the calls of a graph to the kernels that ONNX Runtime ran for it."""

    def __init__(self, graph: Program, matches: Sequence[Match]) -> None:
        # A subgraph's calls are among them if ONNX Runtime folded its If.
        calls = list(graph.all_calls())
        self._by_name = {call.name: call for call in graph.calls}
        self._order = {call: position for position, call in enumerate(calls)}
        self._producer = {name: call for call in calls for name in call.outputs if name}
        self._consumers: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            for name in call.reads:
                self._consumers[name].append(call)
        self._reordered: dict[str, str] = {}  # each tensor's name after an inserted layout conversion
        self._reading: dict[str, list[Match]] = defaultdict(list)
        for match in matches:
            inputs = match.node.inputs if match.node else ()
            for name in inputs:
                self._reading[name].append(match)
            if match.op in INSERTED_OPS and inputs and match.outputs:
                self._reordered[inputs[0]] = match.outputs[0]
        self._calls: dict[Match, list[Call]] = {match: [] for match in matches}
        self._owner: dict[Call, Match] = {}  # the kernel that has claimed each call
        self._part_of: dict[Match, Call] = {}  # the decomposed call that a kernel does a part of
        self._assign([match for match in matches if match.op not in INSERTED_OPS])
        for match, call in self._part_of.items():
            # A decomposed call's FLOPs are those of its convolution or its matmul.
            if is_anchor(match.op) and not is_anchor(self._owner[call].op):
                self._claim(match, [call], steal=True)
        for claimed in self._calls.values():
            claimed.sort(key=lambda call: self._order[call])

    def calls_of(self, match: Match) -> Sequence[Call]:
        """The calls whose work the kernel does, in whole or in part."""
        whole = self._part_of.get(match)
        claimed = self._calls[match]
        return claimed if whole is None or whole in claimed else [whole, *claimed]

    def counted_for(self, match: Match) -> Sequence[Call]:
        """The calls whose FLOPs are this kernel's. Each call counts for one kernel only."""
        return self._calls[match]

    def _assign(self, matches: Sequence[Match]) -> None:
        """Lets each kernel claim its calls. `matches` is in running order.

        Surer signs go first: each kernel's own node, then what it writes, and only then what lies between kernels.
        """
        for match in matches:
            if match.call is not None:
                self._claim(match, [match.call])
            elif _DUPLICATE.search(match.name) and (original := self._by_name.get(_DUPLICATE.sub("", match.name))):
                self._part_of[match] = original
        for match in matches:
            self._claim(match, self._writers(match))
        if all(match.node is None for match in matches):
            self._assign_without_tensors(matches)
        for match in reversed(matches):
            if not self._calls[match]:
                self._claim_inlined(match)
            if is_anchor(match.op):
                self._claim(match, self._anchor_upstream(match))
        for match in reversed(matches):
            if is_anchor(match.op) and _NCHWC.search(match.name):
                self._claim_epilogue(match)
        fused = [match for match in matches if self._is_fused(match)]
        for match in fused:
            # Glue that only passes a fused result on leaves the nodes behind it to the kernel that did the work.
            self._claim(match, self._passed_on(match), steal=True)
        following = {match: [after] for match, after in pairwise(matches)}
        for match in reversed(fused):
            if not self._calls[match]:
                self._claim_before(match, self._readers(match) or following.get(match, []))
        for match in sorted(fused, key=lambda match: is_anchor(match.op)):
            self._claim(match, self._unowned_upstream(self._calls[match]))

    def _assign_without_tensors(self, matches: Sequence[Match]) -> None:
        """Goes by order and by ONNX Runtime's known fusions, where there is no optimized graph, as in a browser."""
        unnamed = {match for match in matches if _is_inlined(match) and not self._calls[match]}
        for match, call in list(place_by_order(list(self._order), matches, self._calls, unnamed)):
            self._claim(match, [call])
            self._part_of[match] = call
        for match in matches:
            if kind_of_kernel(match.op) is Kind.CONVOLUTION:
                self._claim_epilogue(match, (*_EPILOGUE_OPS, *_FOLDED_OPS))
            elif match.op.endswith("Gemm") and any(call.op == "MatMul" for call in self._calls[match]):
                self._claim_epilogue(match, ("Add",), limit=1)

    def _is_fused(self, match: Match) -> bool:
        """Whether the kernel may do several calls' work. ONNX Runtime names those that it fuses."""
        is_original = match.call is not None and match.call.op == match.op
        is_inlined = _is_inlined(match) and not _NCHWC.search(match.name)
        is_plain = is_original or is_inlined or match in self._part_of
        return not is_plain and match.op not in GLUE_OPS and match.kernel.inner is None

    def _writers(self, match: Match) -> Iterator[Call]:
        """The calls that produce what a kernel writes, or the tensor or the node that its name starts with."""
        written = [self._reordered.get(each, each) for each in match.outputs]
        if _NCHWC.search(match.name):
            written.append(_NCHWC.sub("", match.name))
        for call in self._producers(_BRANCH.sub("", name) for name in written):
            yield call
            if call.op == "If" and match.kernel.inner is None:
                yield from self._in_folded_branch(call, match, written)
        stem = _without_token(match.name).removeprefix("fused ")
        for start in (stem, stem.removesuffix("_quant"), stem.rstrip("/").rpartition("/")[0]):
            if start in self._by_name:
                yield self._by_name[start]
                return  # One node's name may start with another's, as "Conv/QuantizeLinear" does.

    def _in_folded_branch(self, branching: Call, match: Match, written: Sequence[str]) -> list[Call]:
        """The calls that give a folded If these results, where the kernel's name tells the branch."""
        names = (match.name, *(match.node.inputs if match.node else ()))
        prefix = next(filter(None, map(_BRANCH.match, names)), None)
        if prefix is None:
            return []
        results = zip(branching.outputs, branching.attributes[f"{prefix[2]}_branch"].outputs, strict=False)
        return self._producers(inner for outer, inner in results if outer in written)

    def _claim_inlined(self, match: Match) -> None:
        """Places a kernel from inside a function or a decomposed operator. The kernels after it are placed already."""
        readers = self._placed_readers(match)
        known = [call for reader in readers for call in self.calls_of(reader)]
        upstream = list(islice(self._unowned_upstream(known), _MAX_CALLS_SEARCHED))
        names = (*match.outputs[:1], _NCHWC.sub("", match.name) if _NCHWC.search(match.name) else "")
        tensor = next((_without_token(name) for name in names if _INLINED in name), None)
        if tensor is not None:
            in_function = (call for call in upstream if _is_value_in_function(tensor, call))
            if (found := next(in_function, None)) is not None:
                self._claim(match, [found])
                return
            # A reader of one of the operator's own tensors is a part of it too.
            nearby = [*known, *upstream] if tensor in map(_without_token, match.outputs) else upstream
            wholes = [call for call in nearby if f"{_INLINED}{call.op}_" in tensor][:1]
        elif _is_inlined(match):
            # The blocked layout renames tensors, which leaves only the operators to go by.
            before = [call for call in self._feeding(readers) if call not in self._owner]
            wholes = [call for call in before if call.op == match.op or match.op in operators_in(call)]
            if not wholes:
                parts = [call for reader in readers if _is_inlined(reader) for call in self.calls_of(reader)]
                wholes = [call for call in dict.fromkeys(parts) if match.op in operators_in(call)]
        else:
            return
        if len(wholes) == 1:
            (whole,) = wholes
            self._claim(match, [whole])
            self._part_of[match] = whole
            self._part_of.setdefault(self._owner[whole], whole)

    def _placed_readers(self, match: Match) -> list[Match]:
        """The nearest kernels that have calls, among those that its results flow to."""
        pending = self._readers(match)
        seen = set(pending)
        for reader in pending:
            if not self.calls_of(reader):
                further = [each for each in self._readers(reader) if each not in seen]
                seen.update(further)
                pending.extend(further)
        return [reader for reader in pending if self.calls_of(reader)]

    def _passed_on(self, match: Match) -> Iterator[Call]:
        """The calls claimed by inserted glue that reads this kernel's result.

        A GEMM's result may reach its original name only through a Reshape that was put in after it.
        """
        if not any(name in self._producer for name in match.outputs):
            for reader in self._readers(match):
                if reader.op in GLUE_OPS and reader.call is None:
                    yield from (call for call in self._calls[reader] if call.op != reader.op)

    def _readers(self, match: Match) -> list[Match]:
        written = (new for each in match.outputs for new in (each, self._reordered.get(each)) if new)
        return list(dict.fromkeys(reader for name in written for reader in self._reading.get(name, ())))

    def _feeding(self, matches: Iterable[Match]) -> list[Call]:
        """The calls just before these kernels."""
        calls = [call for match in matches for call in self.calls_of(match)]
        return list(dict.fromkeys(self._producers(tensor for call in calls for tensor in call.reads)))

    def _claim_before(self, match: Match, readers: Iterable[Match]) -> None:
        """Claims the calls before its readers, for a kernel with no known name or tensor, if they can be its work."""
        calls = [call for call in self._feeding(readers) if call not in self._owner]
        has_anchor = any(is_anchor(call.op) for call in (*calls, *self._unowned_upstream(calls)))
        if has_anchor or not is_anchor(match.op):
            self._claim(match, calls)

    def _producers(self, tensors: Iterable[str]) -> list[Call]:
        return [self._producer[tensor] for tensor in tensors if tensor in self._producer]

    def _claim(self, match: Match, calls: Iterable[Call], *, steal: bool = False) -> None:
        for call in list(calls):
            if steal and call in self._owner:
                self._calls[self._owner.pop(call)].remove(call)
            if call not in self._owner:
                self._owner[call] = match
                self._calls[match].append(call)

    def _unowned_upstream(self, calls: Sequence[Call]) -> Iterator[Call]:
        """The calls without a kernel that lead up to these, the nearest first."""
        pending = list(calls)
        seen = set(calls)
        for call in pending:
            for source in self._producers(call.reads):
                if source not in self._owner and source not in seen:
                    seen.add(source)
                    pending.append(source)
                    yield source

    def _anchor_upstream(self, match: Match) -> list[Call]:
        """The calls on the way from the nearest unclaimed anchor to the kernel's own, if these have no anchor."""
        own = self.calls_of(match)
        if any(is_anchor(call.op) for call in own):
            return []
        visited = []
        for call in self._unowned_upstream(own):
            visited.append(call)
            if is_anchor(call.op):
                break
        else:
            return []
        path = [visited.pop()]
        for call in reversed(visited):
            if any(each in path for each in self._producers(call.reads)):
                path.append(call)
        return path

    def _claim_epilogue(
        self, match: Match, ops: Sequence[str] = _EPILOGUE_OPS, limit: int = _MAX_CALLS_SEARCHED
    ) -> None:
        """Claims the sum and the activation after a kernel that fuses them and keeps its name."""
        if not self._calls[match]:
            return
        last = max(self._calls[match], key=lambda call: self._order[call])
        for _ in range(limit):
            readers = self._consumers[last.outputs[0]]
            if len(readers) != 1 or readers[0].op not in ops:
                return
            last = readers[0]
            if self._owner.get(last, match) is not match:
                return
            self._claim(match, [last])


def _is_inlined(match: Match) -> bool:
    """Whether ONNX Runtime made the kernel's node by inlining, and not by fusing."""
    name = match.name
    is_function_node = name.startswith(_INLINED) and "/" not in name
    return match.call is None and (not name or is_function_node or _BRANCH.match(name) is not None)


def _without_token(name: str) -> str:
    return NAME_TOKEN.sub("", name)


def _is_value_in_function(tensor: str, call: Call) -> bool:
    """Whether ONNX Runtime's name for a tensor inside a function is that of this call's result."""
    _, in_function, local_name = call.outputs[0].rpartition("::")
    return bool(in_function) and tensor.endswith(f"_{local_name}")
