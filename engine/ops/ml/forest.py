"""A tree ensemble as flat arrays, in which all rows walk down all trees at once."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import InvalidNodeError

# This many pairs of a row and a tree are walked at a time, so that their state stays in the cache.
_WALKS_PER_BLOCK = 2**16


class Mode(IntEnum):
    """How a node compares its feature with its threshold. The numbers are those of TreeEnsemble."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


_COMPARISONS = {
    Mode.BRANCH_LEQ: np.less_equal,
    Mode.BRANCH_LT: np.less,
    Mode.BRANCH_GTE: np.greater_equal,
    Mode.BRANCH_GT: np.greater,
    Mode.BRANCH_EQ: np.equal,
    Mode.BRANCH_NEQ: np.not_equal,
}
# Each aggregate function, with the value that it starts from.
_AGGREGATES = {
    "SUM": (np.add, 0.0),
    "AVERAGE": (np.add, 0.0),
    "MIN": (np.minimum, np.inf),
    "MAX": (np.maximum, -np.inf),
}


class Branches:
    """The nodes that decide. A child or a root is a node's index, or ~index for a leaf."""

    def __init__(
        self,
        *,
        features: Array,
        thresholds: Array,
        modes: Array,
        missing_is_true: Array,
        true_children: Array,
        false_children: Array,
        members: tuple[Array, Array] | None = None,
    ) -> None:
        """`members` holds the sets of the BRANCH_MEMBER nodes: a node's index and a value for each member."""
        columns = (thresholds, modes, missing_is_true, true_children, false_children)
        if any(len(column) != len(features) for column in columns):
            raise InvalidNodeError("the attributes of its nodes differ in length")
        self.features = features
        self._thresholds = thresholds
        self._modes = modes
        self._modes_in_use = [Mode(mode) for mode in np.unique(modes)]
        self._missing_is_true = missing_is_true
        self._children = np.stack([false_children, true_children], axis=1).ravel()
        self._members = np.empty(0, np.complex128) if members is None else np.sort(_pairs(*members))

    def children(self, nodes: Array, values: Array, has_missing: bool) -> Array:
        """Where each node sends the value of its feature."""
        if len(self._modes_in_use) == 1:
            is_true = self._test(self._modes_in_use[0], nodes, values)
        else:
            is_true = np.empty(len(nodes), bool)
            modes = self._modes[nodes]
            for mode in self._modes_in_use:
                chosen = np.flatnonzero(modes == mode)
                is_true[chosen] = self._test(mode, nodes[chosen], values[chosen])
        if has_missing:
            is_true |= np.isnan(values) & self._missing_is_true[nodes]
        return np.asarray(self._children[2 * nodes + is_true.astype(np.intp)])

    def _test(self, mode: Mode, nodes: Array, values: Array) -> Array:
        if mode is not Mode.BRANCH_MEMBER:
            return np.asarray(_COMPARISONS[mode](values, self._thresholds[nodes]))
        if not self._members.size:
            return np.zeros(len(nodes), bool)
        wanted = _pairs(nodes, values)
        return np.asarray(self._members.take(np.searchsorted(self._members, wanted), mode="clip") == wanted)


def _pairs(nodes: Array, values: Array) -> Array:
    """Pairs of a node and a value as complex numbers, which NumPy can sort and search."""
    pairs = nodes.astype(np.complex128)
    pairs.imag = values
    return pairs


@dataclass(frozen=True)
class Leaves:
    """What each leaf adds to which targets. Rows are padded with a target that lies past the last real one."""

    targets: Array
    weights: Array
    target_count: int

    @staticmethod
    def from_votes(leaves: Array, targets: Array, weights: Array, leaf_count: int, target_count: int) -> "Leaves":
        """Groups votes, each a leaf, a target and a weight, by their leaf."""
        if not len(leaves) == len(targets) == len(weights):
            raise InvalidNodeError("the attributes of its leaves differ in length")
        if targets.size and not (targets.min() >= 0 and targets.max() < target_count):
            raise InvalidNodeError(f"a leaf votes for a target that is not one of its {target_count}")
        order = np.argsort(leaves, kind="stable")
        leaves = leaves[order]
        slots = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
        shape = (leaf_count, int(slots.max(initial=0)) + 1)
        table = Leaves(np.full(shape, target_count), np.zeros(shape, weights.dtype), target_count)
        table.targets[leaves, slots] = targets[order]
        table.weights[leaves, slots] = weights[order]
        return table


@dataclass(frozen=True)
class Forest:
    """Trees that vote together."""

    roots: Array
    branches: Branches
    leaves: Leaves

    def scores(self, rows: Array, aggregate_function: str) -> tuple[Array, Array]:
        """Each row's aggregated score for each target, and whether any leaf voted for that target."""
        if aggregate_function not in _AGGREGATES:
            raise InvalidNodeError(f"the aggregate function '{aggregate_function}' is unknown")
        features = self.branches.features
        if features.size and not (features.min() >= 0 and features.max() < rows.shape[1]):
            raise InvalidNodeError(f"its trees read features {features.min()} to {features.max()}")
        aggregate, start = _AGGREGATES[aggregate_function]
        width = self.leaves.target_count + 1
        scores = np.full(len(rows) * width, start, self.leaves.weights.dtype)
        voted = np.zeros(len(rows) * width, bool)
        block = max(_WALKS_PER_BLOCK // max(len(self.roots), 1), 1)
        for first in range(0, len(rows), block):
            reached = self._walk(rows[first : first + block])
            row_starts = (first + np.arange(len(reached))) * width
            places = (self.leaves.targets[reached] + row_starts[:, None, None]).ravel()
            # Tree by tree and in the model's precision, as ONNX Runtime sums: rounding decides a tied vote.
            aggregate.at(scores, places, self.leaves.weights[reached].ravel())
            voted[places] = True
        scores[~voted] = 0
        if aggregate_function == "AVERAGE":
            scores /= len(self.roots)
        return scores.reshape(-1, width)[:, :-1], voted.reshape(-1, width)[:, :-1]

    def _walk(self, rows: Array) -> Array:
        """The leaf that each row reaches in each tree."""
        flat = rows.ravel()
        has_missing = bool(np.isnan(flat).any())
        reached = np.tile(self.roots, len(rows))
        walks = np.flatnonzero(reached >= 0)
        nodes = reached[walks]
        row_starts = walks // max(len(self.roots), 1) * rows.shape[1]
        depth = 0
        while walks.size:
            depth += 1
            if depth > len(self.branches.features):
                raise InvalidNodeError("one of its trees has a cycle")
            nodes = self.branches.children(nodes, flat[row_starts + self.branches.features[nodes]], has_missing)
            going_on = np.flatnonzero(nodes >= 0)
            if going_on.size < nodes.size:
                reached[walks] = nodes
                walks = walks[going_on]
                nodes = nodes[going_on]
                row_starts = row_starts[going_on]
        return ~reached.reshape(len(rows), len(self.roots))


def precision_for(x: Array) -> DType:
    """The type in which trees compare and sum."""
    return np.dtype(np.float64 if x.dtype == np.float64 else np.float32)
