"""Cuts a run of nodes into single-entry single-exit regions, and joins each with the cheap nodes after it."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

from onnxscope.engine.graph.structure.dataflow import Dataflow

# An edge over more layers than this, such as a U-Net's skip connection, holds no block together.
_MAX_LAYERS_SKIPPED = 12
_MAX_LAYERS_IN_BLOCK = 16
_MAX_TRAILING_NODES = 16
# Each round reads the nodes once more, so this keeps the time linear.
_MAX_ROUNDS = 24


@dataclass
class Unit:
    """A node or a region, with the cheap nodes and regions that follow it."""

    core: range
    trailing: list[range]

    @property
    def nodes(self) -> range:
        last = self.trailing[-1] if self.trailing else self.core
        return range(self.core.start, last.stop)


def units_in(flow: Dataflow, nodes: range) -> list[Unit]:
    """Divides these nodes into units, in order."""
    units: list[Unit] = []
    for region in _blocks(flow, nodes, _MAX_ROUNDS):
        if units and _trails(flow, region, units[-1]):
            units[-1].trailing.append(region)
        else:
            units.append(Unit(region, []))
    return units


def _trails(flow: Dataflow, region: range, unit: Unit) -> bool:
    if flow.anchors_in(region.start, region.stop) or not flow.anchors_in(unit.core.start, unit.core.stop):
        return False
    is_connected = region.start - 1 in flow.sources[region.start]
    return is_connected and region.stop - unit.core.stop <= _MAX_TRAILING_NODES


def _blocks(flow: Dataflow, nodes: range, rounds: int) -> list[range]:
    """The regions among these nodes. One that is too large to be a block gives way to those inside it."""
    blocks = []
    for region in _regions(flow, nodes):
        if rounds and len(region) > 1 and _is_more_than_a_block(flow, region):
            blocks += _blocks(flow, region[:-1], rounds - 1)
            blocks.append(region[-1:])
        else:
            blocks.append(region)
    return blocks


def _is_more_than_a_block(flow: Dataflow, region: range) -> bool:
    is_large = flow.anchors_in(region.start, region.stop) > _MAX_LAYERS_IN_BLOCK
    upsamples = min(flow.resampling[region.start : region.stop]) < 0
    return is_large or upsamples


def _regions(flow: Dataflow, nodes: range) -> list[range]:
    """Cuts after each node that no edge bypasses. Edges from nodes outside these do not count."""
    changes = [0] * (len(nodes) + 1)
    for target in nodes:
        for source in flow.sources[target]:
            if nodes.start <= source < target - 1 and flow.anchors_in(source + 1, target) <= _MAX_LAYERS_SKIPPED:
                changes[source + 2 - nodes.start] += 1
                changes[target + 1 - nodes.start] -= 1
    if len(nodes) == len(flow.nodes):
        for readers in flow.input_readers:
            if flow.anchors_in(readers.start, readers.stop) <= _MAX_LAYERS_SKIPPED:
                changes[readers.start + 1] += 1
                changes[readers.stop] -= 1
    cuts = [position for position, bypasses in enumerate(accumulate(changes), nodes.start) if not bypasses]
    return [range(start, stop) for start, stop in pairwise(cuts)]
