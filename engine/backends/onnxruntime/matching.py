"""Tells which node of a graph each kernel in a profile is, in the model and in ONNX Runtime's optimized graph.

A profile calls an unnamed node OP_INDEX. Each graph counts its nodes from 0, without Constant nodes. Nodes that ONNX
Runtime makes, by inlining functions or by decomposing operators, get the indices after those.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxscope.engine.backends.onnxruntime.profile_reader import OrtKernel
from onnxscope.engine.graph.identity import StoredNode
from onnxscope.engine.ops.program import Call, Program


@dataclass(frozen=True, eq=False)
class OrtNode:
    """A node of the graph that ONNX Runtime optimized."""

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    bodies: Mapping[str, Sequence["OrtNode"]] = field(default_factory=dict)  # by attribute


@dataclass(eq=False)
class Match:
    """One of a graph's kernels, however often it ran, with what it is known to be."""

    kernel: OrtKernel
    call: Call | None = None  # the model's node that ONNX Runtime ran under this name
    node: OrtNode | None = None

    @property
    def op(self) -> str:
        return self.kernel.op

    @property
    def name(self) -> str:
        """The name from which to guess its nodes, or "" if it has none. The optimized graph's has our nodes' names."""
        if self.node is not None:
            return self.node.name
        return "" if self.kernel.is_numbered else self.kernel.name

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.node.outputs if self.node else ()


def match_kernels(
    kernels: Sequence[OrtKernel], graph: Program, stored: Mapping[str, StoredNode], optimized: Sequence[OrtNode]
) -> list[Match]:
    """Matches one graph's distinct kernels, which are in running order. `stored` is by the nodes' present names."""
    calls = [call for call in graph.calls if call.name in stored]
    by_name = {call.name: call for call in calls}
    by_stored_name = {stored[call.name].name: call for call in calls}
    by_index = {stored[call.name].index: call for call in calls}
    size = stored[calls[0].name].graph_size if calls else 0

    def own_call(kernel: OrtKernel) -> Call | None:
        if kernel.index is None or not kernel.is_numbered:
            # A model that onnxscope exported has the present names.
            return by_stored_name.get(kernel.name) or by_name.get(kernel.name)
        if kernel.index >= size:
            return None
        numbered = by_index.get(kernel.index)
        if numbered is not None and numbered.op == kernel.op and not stored[numbered.name].name:
            return numbered
        # Exporters give names of the same form.
        return by_stored_name.get(kernel.name)

    matches = []
    for kernel in kernels:
        call = own_call(kernel)
        matches.append(Match(kernel, call if call is not None and call.op in kernel.op else None))
    _align(matches, optimized)
    return matches


def _align(matches: Sequence[Match], optimized: Sequence[OrtNode]) -> None:
    """Gives kernels their optimized nodes: by name, and then as neighbours, since both are in running order."""
    places = defaultdict(list)
    for place, node in enumerate(optimized):
        places[node.name, node.op].append(place)
    pairs: dict[int, int] = {}
    taken: set[int] = set()

    def pair(position: int, place: int) -> bool:
        in_range = 0 <= position < len(matches) and 0 <= place < len(optimized)
        if not in_range or position in pairs or place in taken or matches[position].op != optimized[place].op:
            return False
        pairs[position] = place
        taken.add(place)
        return True

    def pair_by_name(names: Mapping[int, str]) -> None:
        for position, name in names.items():
            found = places.get((name, matches[position].op), [])
            if name and len(found) == 1:
                pair(position, found[0])
        for position, place in [(-1, -1), *sorted(pairs.items()), (len(matches), len(optimized))]:
            for direction in (1, -1):
                offset = direction
                while pair(position + offset, place + offset):
                    offset += direction

    names = {position: each.call.name if each.call else each.name for position, each in enumerate(matches)}
    # ONNX Runtime numbers its tokens as it goes, so they differ if anything before them did.
    pair_by_name(
        {position: name for position, name in names.items() if matches[position].call or "_token_" not in name}
    )
    pair_by_name(names)
    for position, place in pairs.items():
        matches[position].node = optimized[place]
