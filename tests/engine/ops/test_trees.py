"""Tree ensembles, held against ONNX Runtime."""

from collections import defaultdict

import numpy as np
import pytest

from onnxscope.engine.ops.operators import NodeShapes, find_operator
from onnxscope.engine.records.errors import ModelError
from support.models import on_numpy
from support.nodes import ML, check_node, one_node, tensor

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
FEATURES = 4


def rows(dtype=np.float32, count=60):
    """Small whole numbers, so that many equal a threshold, with some missing."""
    random = np.random.default_rng(1)
    x = random.integers(-2, 3, (count, FEATURES)).astype(dtype)
    if x.dtype.kind == "f":
        x[random.random(x.shape) < 0.15] = np.nan
    return x


def forest(prefix, targets, *, modes=MODES, low=-0.2, trees=5, depth=3, vote_chance=1.0):
    """Random trees of uneven depth. Their ids do not count from 0, and the first one is a lone leaf."""
    random = np.random.default_rng(0)
    given = defaultdict(list)
    for tree in range(trees):
        pending = [(0, 0)]
        next_id = 1
        while pending:
            node, level = pending.pop(0)
            is_leaf = tree == 0 or level == depth or (level > 1 and random.random() < 0.3)
            children = (0, 0) if is_leaf else (next_id, next_id + 1)
            given["nodes_treeids"].append(2 * tree + 1)
            given["nodes_nodeids"].append(node)
            given["nodes_featureids"].append(int(random.integers(FEATURES)))
            given["nodes_values"].append(float(random.integers(-1, 2)))
            given["nodes_modes"].append("LEAF" if is_leaf else str(random.choice(modes)))
            given["nodes_truenodeids"].append(children[0])
            given["nodes_falsenodeids"].append(children[1])
            given["nodes_missing_value_tracks_true"].append(int(random.integers(2)))
            if not is_leaf:
                pending.extend((child, level + 1) for child in children)
                next_id += 2
                continue
            for target in targets:
                if random.random() < vote_chance:
                    given[f"{prefix}_treeids"].append(2 * tree + 1)
                    given[f"{prefix}_nodeids"].append(node)
                    given[f"{prefix}_ids"].append(target)
                    given[f"{prefix}_weights"].append(random.uniform(low, 0.19))
    return dict(given)


def check_regressor(x, **attributes):
    return check_node("TreeEnsembleRegressor", [x], domain=ML, opset=3, **attributes)


def check_classifier(x, **attributes):
    return check_node("TreeEnsembleClassifier", [x], outputs=2, domain=ML, opset=3, **attributes)


@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES])
@pytest.mark.parametrize("tracks_missing", [False, True])
def test_node_modes_and_missing_values(modes, tracks_missing):
    trees = forest("target", [0], modes=modes)
    if not tracks_missing:
        del trees["nodes_missing_value_tracks_true"]
    (y,) = check_regressor(rows(), n_targets=1, **trees)
    assert len(np.unique(y)) > 5


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("has_base", [False, True])
def test_aggregate_functions_and_base_values(aggregate, targets, has_base):
    trees = forest("target", range(targets), vote_chance=1 if targets == 1 else 0.3)
    base = [0.5, -1.0, 2.0][:targets] if has_base else None
    check_regressor(rows(), n_targets=targets, aggregate_function=aggregate, base_values=base, **trees)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 3])
def test_a_regressors_post_transforms(transform, targets):
    trees = forest("target", range(targets), low=0.01, vote_chance=1 if targets == 1 else 0.5)
    check_regressor(rows(), n_targets=targets, post_transform=transform, **trees)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32])
def test_the_types_of_features(dtype):
    check_classifier(rows(dtype), classlabels_int64s=[7, 3, 5], **forest("class", range(3)))


def test_doubles_are_compared_as_doubles():
    trees = forest("target", [0])
    trees["nodes_values_as_tensor"] = tensor(np.add(trees.pop("nodes_values"), 1e-12), np.float64)
    trees["target_weights_as_tensor"] = tensor(trees.pop("target_weights"), np.float64)
    check_regressor(rows(np.float64), n_targets=1, base_values_as_tensor=tensor([3], np.float64), **trees)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("base", [None, [0.1, 0.0, 0.05]])
def test_many_classes(transform, base):
    trees = forest("class", range(3), low=0.01, vote_chance=0.6)
    check_classifier(rows(), classlabels_strings=["c", "a", "b"], post_transform=transform, base_values=base, **trees)


@pytest.mark.parametrize("transform", TRANSFORMS[:-1])
@pytest.mark.parametrize("base", [None, [0.1], [0.1, 0.1]], ids=str)
@pytest.mark.parametrize("low", [0.01, -0.2])
@pytest.mark.parametrize("voted", [[0], [1], [0, 1]], ids=str)
def test_two_classes(transform, base, low, voted):
    trees = forest("class", voted, low=low)
    check_classifier(rows(), classlabels_int64s=[4, 9], post_transform=transform, base_values=base, **trees)


@pytest.mark.parametrize("voted", [[0], [1], [0, 1]], ids=str)
def test_two_classes_named_by_strings(voted):
    check_classifier(rows(), classlabels_strings=["no", "yes"], **forest("class", voted))


def test_a_tied_vote_is_rounded_as_onnx_runtime_rounds_it():
    trees = forest("class", [0], trees=10)
    trees["class_weights"] = [0.1 if weight > 0 else 0.0 for weight in trees["class_weights"]]
    _, scores = check_classifier(rows(count=40), classlabels_int64s=[0, 1], **trees)
    assert (scores == 0.5).any()


def test_more_rows_than_one_block():
    check_regressor(rows(count=2000), n_targets=2, **forest("target", range(2), trees=40))


def compact_forest(dtype, targets):
    """Two trees for TreeEnsemble, with a node of each mode and two sets."""
    return {
        "tree_roots": [0, 4],
        "nodes_featureids": [0, 1, 2, 3, 1, 0, 2, 3],
        "nodes_splits": tensor([0, 0, 1, -1, 0, 0, 1, 0], dtype),
        "nodes_modes": tensor([0, 6, 1, 2, 3, 6, 4, 5], np.uint8),
        "nodes_truenodeids": [1, 0, 3, 3, 5, 5, 7, 8],
        "nodes_trueleafs": [0, 1, 0, 1, 0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 2, 4, 6, 6, 7, 9],
        "nodes_falseleafs": [0, 1, 1, 1, 0, 1, 0, 1],
        "nodes_missing_value_tracks_true": [1, 0, 0, 1, 0, 1, 0, 0],
        "membership_values": tensor([-2, 1, np.nan, 0, 2, -1, np.nan], dtype),
        "leaf_targetids": [leaf % targets for leaf in range(10)],
        "leaf_weights": tensor(np.linspace(0.05, 0.45, 10), dtype),
        "n_targets": targets,
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize(
    "options",
    [*({"aggregate_function": each} for each in range(4)), {"post_transform": 3}, {"post_transform": 4}],
    ids=str,
)
def test_tree_ensemble(dtype, targets, options):
    check_node("TreeEnsemble", [rows(dtype)], domain=ML, opset=5, **compact_forest(dtype, targets), **options)


def test_tree_ensemble_numbers_softmax_and_logistic_as_the_standard_does():
    def transformed(number):
        trees = compact_forest(np.float32, 3)
        return on_numpy(*one_node("TreeEnsemble", [rows()], domain=ML, opset=5, post_transform=number, **trees))[0]

    powers = np.exp(transformed(0))
    np.testing.assert_allclose(transformed(1), powers / powers.sum(axis=1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(transformed(2), powers / (1 + powers), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("nodes_truenodeids", 0, "has a cycle"),
        ("nodes_truenodeids", 99, "a node that its trees lack"),
        ("nodes_featureids", 9, "read features 9 to 9"),
        ("nodes_modes", "BRANCH_ODD", "BRANCH_ODD"),
        ("target_ids", 1, "not one of its 1"),
    ],
)
def test_damaged_trees_are_refused(name, value, cause):
    trees = forest("target", [0])
    trees[name] = [value] * len(trees[name])
    with pytest.raises(ModelError, match=cause):
        on_numpy(*one_node("TreeEnsembleRegressor", [rows()], domain=ML, opset=3, n_targets=1, **trees))


def test_the_cost_grows_with_the_depth_and_not_with_the_nodes():
    two_trees_of_eight_leaves = {"nodes_treeids": [0] * 15 + [1] * 15, "target_ids": [0] * 16}
    node = NodeShapes([(100, FEATURES)], [(100, 1)], two_trees_of_eight_leaves)
    assert find_operator("TreeEnsembleRegressor", ML).cost(node) == 100 * 2 * (3 + 1)
