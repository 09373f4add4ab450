"""Finds the nodes of decomposed normalizations, in any form and over any axes.

    y = deviation / root(mean(deviation²) + epsilon) × scale + bias

In float16 the squares overflow from 256 on, and the usual epsilons round to zero. Casts in the middle of the pattern
would also keep runtimes from fusing it. So it stays float32 as a whole.
"""

import onnx_ir as ir

from onnxscope.engine.graph.values import constant_of, is_op
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import made_by, sole_consumer

_MEANS = ("ReduceMean", "ReduceSum", "GlobalAveragePool")
# These keep the variance away from zero.
_EPSILONS = ("Add", "Clip", "Max")
# What else exporters put between the mean and the root, or between the root and the division.
_GLUE = ("Abs", "Cast", "Div", "Expand", "Identity", "Mul", "Reshape", "Sub", "Unsqueeze", *_EPSILONS)
_MAX_GLUE_STEPS = 5


def norm_nodes(editor: Editor) -> set[ir.Node]:
    """Returns the nodes of all decomposed normalizations that have an epsilon."""
    found: set[ir.Node] = set()
    for root in editor.nodes("Sqrt", "Pow"):
        variance = _variance_nodes(root.inputs[0], _MAX_GLUE_STEPS)
        if not any(_sums_squares(node) for node in variance):
            continue
        division = _division_nodes(root)
        if any(is_op(node, *_EPSILONS) for node in (*variance, *division)):
            found.update(variance, division, _affine_nodes(division[-1]))
            for node in (*variance, division[-1]):
                found.update(each for value in node.inputs for each in _deviation_nodes(value))
    return found


def layer_norm_sources(norms: set[ir.Node]) -> set[ir.Node]:
    """Returns the nodes that make the inputs of those normalizations that subtract the mean."""
    means = (deviation[0] for node in norms if (deviation := _deviation_nodes(node.outputs[0])))
    inputs = (mean.inputs[0] for mean in means)
    return {source for value in inputs if value and (source := value.producer()) and source not in norms}


def separates_cast_from_norm(node: ir.Node) -> bool:
    """Whether the node stands between a Cast and a layer normalization, which ONNX Runtime needs apart."""
    readers = node.outputs[0].consumers()
    return made_by(node.inputs[0], "Cast") is not None and any(
        _deviation_nodes(each.outputs[0]) for each in readers if is_op(each, "Sub")
    )


def _variance_nodes(value: ir.Value | None, steps: int) -> list[ir.Node]:
    """Returns the nodes between a value and the reductions before it, with those and their squares."""
    if (reduction := made_by(value, "ReduceSumSquare", *_MEANS)) is not None:
        square = _square_behind(reduction.inputs[0])
        return [reduction] if square is None else [square, reduction]
    glue = made_by(value, "Pow", *_GLUE)
    if glue is None or not steps:
        return []
    earlier = [node for each in dict.fromkeys(glue.inputs) for node in _variance_nodes(each, steps - 1)]
    return [*earlier, glue] if earlier else []


def _square_behind(value: ir.Value | None) -> ir.Node | None:
    """Pow(x, constant) or Mul(x, x)."""
    node = made_by(value, "Pow", "Mul")
    if node is None:
        return None
    is_square = constant_of(node.inputs[1]) is not None if is_op(node, "Pow") else node.inputs[0] is node.inputs[1]
    return node if is_square else None


def _sums_squares(node: ir.Node) -> bool:
    return is_op(node, "ReduceSumSquare") or (is_op(node, *_MEANS) and _square_behind(node.inputs[0]) is not None)


def _deviation_nodes(value: ir.Value | None) -> list[ir.Node]:
    """Sub(x, mean(x)), or no nodes."""
    difference = made_by(value, "Sub")
    mean = made_by(difference.inputs[1], *_MEANS) if difference else None
    return [mean, difference] if difference and mean else []


def _division_nodes(root: ir.Node) -> list[ir.Node]:
    """Returns the nodes from the root to the one that divides by it, or multiplies by its reciprocal."""
    nodes = [root]
    for _ in range(_MAX_GLUE_STEPS):
        result = nodes[-1].outputs[0]
        if (node := sole_consumer(result, "Reciprocal", *_GLUE)) is None:
            break
        nodes.append(node)
        others = [value for value in node.inputs if value is not result]
        if is_op(node, "Div", "Mul") and any(constant_of(value) is None for value in others):
            break
    return nodes


def _affine_nodes(division: ir.Node) -> list[ir.Node]:
    """× scale + bias, where both are constants and either may be missing."""
    nodes = [division]
    for op in ("Cast", "Mul", "Add"):
        node = sole_consumer(nodes[-1].outputs[0], op)
        if node is not None and (op == "Cast" or any(constant_of(value) is not None for value in node.inputs)):
            nodes.append(node)
    return nodes
