"""Decision trees, random forests and gradient boosting."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.ml.common import (
    as_rows,
    both_classes,
    labels_of,
    ml_op,
    post_transformed,
    prepared,
    row_count,
    with_opposite,
)
from onnxscope.engine.ops.ml.forest import Branches, Forest, Leaves, Mode, precision_for
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.records.operators import Kind

# Hit rates are a hint for speed, and change no result.
_NODE_ATTRIBUTES = frozenset(
    {
        *("nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_modes", "nodes_truenodeids"),
        *("nodes_falsenodeids", "nodes_values", "nodes_values_as_tensor", "nodes_missing_value_tracks_true"),
        *("nodes_hitrates", "nodes_hitrates_as_tensor", "base_values", "base_values_as_tensor"),
    }
)
_VOTE_FIELDS = ("treeids", "nodeids", "ids", "weights", "weights_as_tensor")
_CLASSIFIER_ATTRIBUTES = _NODE_ATTRIBUTES | {f"class_{field}" for field in _VOTE_FIELDS}
_REGRESSOR_ATTRIBUTES = _NODE_ATTRIBUTES | {f"target_{field}" for field in _VOTE_FIELDS}
_LEAF = -1
_MODE_NUMBERS = {"LEAF": _LEAF} | {mode.name: mode.value for mode in Mode if mode is not Mode.BRANCH_MEMBER}
# TreeEnsemble gives these by their place. ONNX Runtime 1.32 swaps SOFTMAX and LOGISTIC, against the standard.
_AGGREGATE_FUNCTIONS = dict(enumerate(("AVERAGE", "SUM", "MIN", "MAX")))
_POST_TRANSFORMS = dict(enumerate(("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")))


def _forest_flops(node: NodeShapes) -> int:
    """For each row and tree, a comparison on each level of a balanced tree of the mean size, and a leaf's votes."""
    given = node.attributes
    if "tree_roots" in given:
        trees = len(given["tree_roots"])
        leaves = len(given.get("nodes_featureids", ())) + trees
        votes = leaves
    else:
        trees = len(set(given.get("nodes_treeids", ())))
        leaves = (len(given.get("nodes_treeids", ())) + trees) // 2
        votes = len(given.get("class_ids", given.get("target_ids", ())))
    if not trees:
        return 0
    return round(row_count(node) * trees * (math.log2(leaves / trees) + votes / leaves))


@ml_op("TreeEnsembleRegressor", kind=Kind.OTHER, cost=_forest_flops, also=_REGRESSOR_ATTRIBUTES)
def tree_ensemble_regressor(
    x: Array,
    *,
    context: Context,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **trees: Any,
) -> Array:
    dtype = precision_for(x)
    forest = prepared(context, lambda: _forest_by_ids(trees, "target", n_targets, dtype))
    scores, _ = forest.scores(as_rows(x).astype(dtype), aggregate_function)
    base = _reals(trees, "base_values", dtype)
    if base.size:
        scores = scores + base
    return post_transformed(scores, post_transform).astype(np.float32)


@ml_op("TreeEnsembleClassifier", kind=Kind.OTHER, cost=_forest_flops, also=_CLASSIFIER_ATTRIBUTES)
def tree_ensemble_classifier(
    x: Array,
    *,
    context: Context,
    classlabels_strings: Sequence[str] = (),
    classlabels_int64s: Sequence[int] = (),
    post_transform: str = "NONE",
    **trees: Any,
) -> tuple[Array, Array]:
    dtype = precision_for(x)
    labels = labels_of(classlabels_strings, classlabels_int64s)
    forest = prepared(context, lambda: _forest_by_ids(trees, "class", len(labels), dtype))
    scores, voted = forest.scores(as_rows(x).astype(dtype), "SUM")
    base = _reals(trees, "base_values", dtype)
    if len(labels) == 2:
        winners, scores = _two_classes(scores, voted, base, forest.leaves, post_transform)
        if labels.dtype != object and _votes_for_both(forest.leaves):
            labels = np.array([0, 1], np.int64)  # ONNX Runtime gives the class's place here, and not its label.
        return labels[winners], scores.astype(np.float32)
    scores[:, : base.size] += base
    voted[:, : base.size] = True
    winners = np.where(voted, scores, -np.inf).argmax(axis=1)
    return labels[winners], post_transformed(scores, post_transform).astype(np.float32)


def _votes_for_both(leaves: Leaves) -> bool:
    return bool((leaves.targets == 0).any() and (leaves.targets == 1).any())


def _two_classes(scores: Array, voted: Array, base: Array, leaves: Leaves, post_transform: str) -> tuple[Array, Array]:
    """The winning class and both classes' scores, by ONNX Runtime's rules.

    Exporters write the second class's score as a vote for the first: a probability if no weight is negative, or else
    a margin. In any case one score alone decides, against a threshold.
    """
    is_probability = bool((leaves.weights >= 0).all()) and not _votes_for_both(leaves)
    has_second = voted[:, 1]
    if base.size == 2:
        from_first = with_opposite(scores[:, :1] + base[1])
        scores = np.where(has_second[:, None], from_first, scores + base)
    elif base.size:
        scores[:, 0] += base[0]
    both = np.where(voted, scores, 0)
    deciding = np.where(has_second, both[:, 1], both[:, 0])
    winners = (deciding > (0.5 if is_probability else 0)).astype(np.intp)
    both = post_transformed(both, post_transform)
    if base.size == 2:
        return winners, both
    return winners, np.where(has_second[:, None], both, both_classes(scores[:, :1], post_transform, is_probability))


def _reals(attributes: Mapping[str, Any], name: str, dtype: DType) -> Array:
    """An attribute that is a list of floats, or for more precision a tensor."""
    return np.asarray(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), dtype).ravel()


def _forest_by_ids(attributes: Mapping[str, Any], votes: str, target_count: int, dtype: DType) -> Forest:
    """The forest of an operator that names each node by a tree's id and its own. `votes` starts its leaves' names."""

    def integers(name: str) -> Array:
        return np.array(attributes.get(name, ()), np.int64)

    if unknown := set(attributes.get("nodes_modes", ())) - _MODE_NUMBERS.keys():
        raise InvalidNodeError(f"the node mode '{min(unknown)}' is unknown")
    modes = np.array([_MODE_NUMBERS[mode] for mode in attributes.get("nodes_modes", ())], np.int8)
    trees = integers("nodes_treeids")
    keys = _node_keys(trees, integers("nodes_nodeids"))
    order = np.argsort(keys, kind="stable")
    sorted_keys = keys[order]

    def places(tree_ids: Array, node_ids: Array) -> Array:
        wanted = _node_keys(tree_ids, node_ids)
        found = order.take(np.searchsorted(sorted_keys, wanted), mode="clip")
        if (keys[found] != wanted).any():
            raise InvalidNodeError("it refers to a node that its trees lack")
        return found

    is_leaf = modes == _LEAF
    decides = ~is_leaf
    # Branches count from 0 upward, and leaves from -1 downward.
    numbers = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(decides) - 1)
    missing_is_true = integers("nodes_missing_value_tracks_true").astype(bool)
    branches = Branches(
        features=integers("nodes_featureids")[decides],
        thresholds=_reals(attributes, "nodes_values", dtype)[decides],
        modes=modes[decides],
        missing_is_true=missing_is_true[decides] if missing_is_true.size else np.zeros(decides.sum(), bool),
        true_children=numbers[places(trees[decides], integers("nodes_truenodeids")[decides])],
        false_children=numbers[places(trees[decides], integers("nodes_falsenodeids")[decides])],
    )
    voters = places(integers(f"{votes}_treeids"), integers(f"{votes}_nodeids"))
    # Some old exporters give weights to branches too, and those do not count.
    counts = is_leaf[voters]
    targets = integers(f"{votes}_ids")[counts]
    weights = _reals(attributes, f"{votes}_weights", dtype)[counts]
    leaves = Leaves.from_votes(~numbers[voters[counts]], targets, weights, int(is_leaf.sum()), target_count)
    # A tree's first node is its root.
    roots = np.sort(np.unique(trees, return_index=True)[1])
    return Forest(numbers[roots], branches, leaves)


def _node_keys(tree_ids: Array, node_ids: Array) -> Array:
    return np.asarray((tree_ids << 32) + node_ids)


@ml_op("TreeEnsemble", kind=Kind.OTHER, cost=_forest_flops, since=5, widen=True)
def tree_ensemble(
    x: Array,
    *,
    context: Context,
    tree_roots: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_splits: Array,
    nodes_modes: Array,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Array | None = None,
    membership_values: Array | None = None,
    n_targets: int = 1,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Array:
    dtype = precision_for(x)

    def children(ids: Sequence[int], are_leaves: Sequence[int]) -> Array:
        indices = np.array(ids, np.int64)
        is_leaf = np.array(are_leaves, bool)
        if ((indices < 0) | (indices >= np.where(is_leaf, len(leaf_targetids), len(nodes_featureids)))).any():
            raise InvalidNodeError("it refers to a node that its trees lack")
        return np.where(is_leaf, ~indices, indices)

    def build() -> Forest:
        branches = Branches(
            features=np.array(nodes_featureids, np.int64),
            thresholds=nodes_splits.astype(dtype),
            modes=nodes_modes,
            missing_is_true=np.array(nodes_missing_value_tracks_true or [0] * len(nodes_modes), bool),
            true_children=children(nodes_truenodeids, nodes_trueleafs),
            false_children=children(nodes_falsenodeids, nodes_falseleafs),
            members=_members(nodes_modes, membership_values),
        )
        count = len(leaf_targetids)
        targets = np.array(leaf_targetids, np.int64)
        leaves = Leaves.from_votes(np.arange(count), targets, leaf_weights.astype(dtype), count, n_targets)
        return Forest(children(tree_roots, [0] * len(tree_roots)), branches, leaves)

    aggregate = _AGGREGATE_FUNCTIONS.get(aggregate_function, str(aggregate_function))
    scores, _ = prepared(context, build).scores(as_rows(x).astype(dtype), aggregate)
    return post_transformed(scores, _POST_TRANSFORMS.get(post_transform, str(post_transform))).astype(x.dtype)


def _members(modes: Array, membership_values: Array | None) -> tuple[Array, Array]:
    """The node and the value of each member of a set. A NaN ends each BRANCH_MEMBER node's set."""
    values = np.empty(0) if membership_values is None else membership_values
    nodes = np.flatnonzero(modes == Mode.BRANCH_MEMBER)
    is_end = np.isnan(values)
    sets = np.cumsum(is_end)[~is_end]
    if sets.max(initial=-1) >= len(nodes) or np.count_nonzero(is_end) < len(nodes) - 1:
        raise InvalidNodeError("'membership_values' must hold one set for each BRANCH_MEMBER node")
    return nodes[sets], values[~is_end]
