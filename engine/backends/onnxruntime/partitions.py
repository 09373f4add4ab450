"""Makes partitions of a model's own nodes from ONNX Runtime's assignment, with each island's copies and reasons."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onnxscope.engine.backends.onnxruntime.assignment import AssignedNode, NodeFinder, all_nodes
from onnxscope.engine.backends.onnxruntime.kernel_names import COPY_DIRECTIONS
from onnxscope.engine.backends.onnxruntime.providers import Provider
from onnxscope.engine.backends.onnxruntime.refusals import Refusals, Verdict
from onnxscope.engine.backends.onnxruntime.stages import stages_of
from onnxscope.engine.backends.onnxruntime.survey import Survey, take_survey
from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.graph.values import is_op, name_of
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.ops.shape_arithmetic import shape_arithmetic
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.placement import CPU, Copy, Partition, Partitions, Refusal

# ONNX Runtime inserts these around a provider's kernels and around shapes, in the place of no node.
_GLUE_OPS = ("Transpose", "Squeeze", "Unsqueeze", "Gather", "Reshape", "Identity", "Cast")


@dataclass(eq=False)
class _Group:
    """A partition in the making."""

    provider: str
    stage: int
    is_shape_arithmetic: bool = False
    nodes: list[AssignedNode] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)


def find_partitions(program: Program, provider: Provider, options: RunOptions) -> Partitions:
    """Where ONNX Runtime runs each node of the program's model. The CPU provider runs them all."""
    assert program.model is not None
    if provider.is_cpu:
        return all_on_the_cpu(program)
    survey = take_survey(program.model, provider, options)
    refusals = Refusals(provider.title, provider.kernels, survey.log, survey.facts)
    return partitions_of(program, survey, refusals, compiles=provider.compiles)


def all_on_the_cpu(program: Program) -> Partitions:
    origins = _origins_by_node(program)
    return (Partition(CPU, _originals(list(origins), origins), tuple(origins)),) if origins else ()


def partitions_of(program: Program, survey: Survey, refusals: Refusals, *, compiles: bool) -> Partitions:
    """The partitions that a survey of the program shows."""
    return _Partitioner(survey, refusals, compiles, _origins_by_node(program)).partitions()


def _origins_by_node(program: Program) -> dict[str, Sequence[str]]:
    assert program.model is not None
    nodes = (node for node in program.model.graph.all_nodes() if not is_op(node, "Constant"))
    return {name_of(node): origins_of(node) for node in nodes}


def _originals(step_nodes: Sequence[str], origins: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(origin for name in step_nodes for origin in origins[name]))


class _Partitioner:
    def __init__(
        self, survey: Survey, refusals: Refusals, compiles: bool, origins: Mapping[str, Sequence[str]]
    ) -> None:
        self._survey = survey
        self._compiles = compiles
        self._origins = origins
        self._order = {name: position for position, name in enumerate(origins)}
        self._finder = NodeFinder(survey.program, survey.assigned, survey.rewritten)
        self._calls = {node: self._finder.calls_of(node) for node in survey.assigned}
        self._refusals = refusals
        self._on_shapes = shape_arithmetic(survey.program, survey.facts)

    def partitions(self) -> Partitions:
        groups = self._groups()
        group_of = {call: group for group in groups for node in group.nodes for call in self._calls[node]}
        for copy, group in self._copies(group_of):
            if copy not in group.copies:
                group.copies.append(copy)
        return tuple(map(self._partition, sorted(groups, key=lambda group: group.stage)))

    def _groups(self) -> list[_Group]:
        """One for each stage, or each that a provider compiled, and one for all of the CPU's shape arithmetic."""
        steering = {node for node in self._calls if node.provider == CPU and self._is_shape_arithmetic(node)}
        working = [node for node in self._calls if node not in steering]
        on_cpu = {call: node.provider == CPU for node in working for call in self._calls[node]}
        stages = stages_of(self._survey.program, on_cpu)
        last = max(stages.values(), default=0)
        groups: dict[object, _Group] = {}
        for node in working:
            calls = self._calls[node]
            is_compiled = self._compiles and node.provider != CPU
            if not calls and not is_compiled and (node.provider != CPU or node.op in _GLUE_OPS):
                continue
            # Work on the CPU whose node is not known must still be listed, so it goes last.
            stage = stages[calls[0]] if calls else last + 1
            key = node.row if is_compiled else (node.provider, stage)
            group = groups.setdefault(key, _Group(node.provider, stage))
            group.nodes.append(node)
            if calls:
                group.stage = min(group.stage, stage)
        if steering:
            groups[CPU] = _Group(CPU, last + 2, is_shape_arithmetic=True, nodes=[*steering])
        return list(groups.values())

    def _is_shape_arithmetic(self, node: AssignedNode) -> bool:
        calls = self._calls[node]
        return bool(calls) and all(call.name in self._on_shapes or call.bodies for call in calls)

    def _copies(self, group_of: Mapping[Call, _Group]) -> Iterator[tuple[Copy, _Group]]:
        """Each copy, with the CPU's partition that reads or writes its tensor."""
        writers = {name: group for call, group in group_of.items() for name in call.outputs if name}
        readers = defaultdict(list)
        for call, group in group_of.items():
            for name in filter(None, call.inputs):
                readers[name].append(group)
        on_cpu = sorted({group for group in group_of.values() if group.provider == CPU}, key=lambda each: each.stage)
        if self._compiles or not self._survey.optimized:
            yield from _copies_at_borders(writers, readers)
            return
        nodes = list(all_nodes(self._survey.optimized))
        for node in (each for each in nodes if each.op in COPY_DIRECTIONS and on_cpu):
            direction = COPY_DIRECTIONS[node.op]
            on_host = node.inputs[0] if direction == "upload" else node.outputs[0]
            tensor = next((name for name in (*node.inputs, *node.outputs) if name in self._survey.facts), on_host)
            nearby = [writers.get(tensor)] if direction == "upload" else list(readers[tensor])
            if not any(group in on_cpu for group in nearby):
                # Its layout was changed, and its name with it.
                beside = (each for each in nodes if on_host in (*each.inputs, *each.outputs))
                calls = filter(None, (self._finder.named_by(each.name, each.op) for each in beside))
                nearby = [group_of.get(call) for call in calls]
            yield Copy(tensor, direction), next((group for group in on_cpu if group in nearby), on_cpu[-1])

    def _partition(self, group: _Group) -> Partition:
        step_nodes = self._step_nodes(group.nodes)
        refused: dict[tuple[str, Verdict], list[AssignedNode]] = defaultdict(list)
        if group.provider == CPU and not group.is_shape_arithmetic:
            for node in group.nodes:
                own = next(iter(self._calls[node]), None)
                refused[node.op, self._refusals.why(node.name, node.op, own)].append(node)
        return Partition(
            provider=group.provider,
            nodes=_originals(step_nodes, self._origins),
            step_nodes=step_nodes,
            is_shape_arithmetic=group.is_shape_arithmetic,
            refusals=tuple(Refusal(op, *why, self._step_nodes(nodes)) for (op, why), nodes in refused.items()),
            copies=tuple(group.copies),
        )

    def _step_nodes(self, nodes: Sequence[AssignedNode]) -> tuple[str, ...]:
        names = {name for node in nodes for call in self._calls[node] for name in call.origins}
        return tuple(sorted(names & self._order.keys(), key=self._order.__getitem__))


def _copies_at_borders(
    writers: Mapping[str, _Group], readers: Mapping[str, Sequence[_Group]]
) -> Iterator[tuple[Copy, _Group]]:
    """A provider that compiles makes its own copies, of each tensor that passes between it and the CPU."""
    for tensor, writer in writers.items():
        others = [group for group in readers.get(tensor, ()) if group.provider != writer.provider]
        if others and writer.provider == CPU:
            yield Copy(tensor, "upload"), writer
        elif others:
            yield Copy(tensor, "readback"), min(others, key=lambda group: group.stage)
