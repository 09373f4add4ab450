"""Writes decomposed GELU and HardSwish as standard operators, where the model's opset has them."""

from typing import Any

from onnxscope.engine.passes.activation_patterns import ActivationMatch, find_activations
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.records.steps import NewerOpset

# By activation: the standard operator, its first opset and its attributes.
_OPERATORS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "Gelu": ("Gelu", 20, {}),
    "GeluTanh": ("Gelu", 20, {"approximate": "tanh"}),
    "HardSwish": ("HardSwish", 14, {}),
}


@graph_pass("recognize-activations", "standard", "Write decomposed GELU and HardSwish as one node")
def recognize_activations(editor: Editor) -> None:
    """factor × x × gate(x) → Gelu(x) or HardSwish(x).

    activation_patterns.py has each formula. Before opset 14, x × Clip(x + 3, 0, 6) / 6 → x × HardSigmoid(x).
    """
    for match in find_activations(editor):
        if all(node.graph is not None for node in match.nodes):
            with editor.attempt(match.nodes[-1]):
                _rewrite(editor, match)


def _rewrite(editor: Editor, match: ActivationMatch) -> None:
    if match.activation == "SiLU":
        raise Decline("ONNX Runtime fuses x × Sigmoid(x) into one kernel, and has none for Swish")
    op, since, attributes = _OPERATORS[match.activation]
    x = match.operand()
    last = match.nodes[-1]
    if editor.dtype(x) == "float64":
        raise Decline(f"runtimes have no {op} for float64")
    if match.scale != 1:
        raise Decline(f"it is {match.scale:.4g} times {op}")
    if editor.opset >= since:
        editor.replace(match.nodes, op, [x], attributes, f"these nodes are a decomposed {op}")
    elif op == "HardSwish" and len(match.nodes) > 2:
        patch = editor.patch(last)
        result = patch.add("Mul", x, patch.add("HardSigmoid", x, alpha=1 / 6, beta=0.5))
        patch.commit({last.outputs[0]: result}, "these nodes are a decomposed HardSwish, which is x × HardSigmoid(x)")
    else:
        raise Decline(f"it is {op}, which came with opset {since}", NewerOpset(since))
