"""Matches the epilogue of a GEMM or a convolution, which its kernel can apply before it writes the result.

    y = activation(GEMM + bias + residual)

Each part is optional. Several constant biases are summed, and the activation may be decomposed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of, is_op, name_of
from onnxscope.engine.ops.fused.epilogue import ACTIVATION_PARAMETERS
from onnxscope.engine.passes.activation_patterns import find_activations
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline, input_of, other_input, require_private, required_constant
from onnxscope.engine.text.wording import format_shape

AsBias = Callable[[Array], Array | None]  # a constant as one value per channel, if it is that


@dataclass
class Epilogue:
    """The nodes that one fused node replaces, and the inputs and attributes that it needs for them."""

    nodes: list[ir.Node]  # starting with the GEMM or convolution
    added_bias: Array | None = None  # one value per channel
    residual: ir.Value | None = None
    slope: ir.Value | None = None  # of a PRelu
    attributes: dict[str, Any] = field(default_factory=dict)
    parts: list[str] = field(default_factory=list)  # their names, for the log

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    def describe(self) -> str:
        """Lists the parts, as in "bias, residual Add and Relu"."""
        parts = list(dict.fromkeys(self.parts))
        if len(parts) < 2:
            return "".join(parts)
        return f"{', '.join(parts[:-1])} and {parts[-1]}"

    def bias_with(self, own: Array | None) -> Array | None:
        """Returns the sum of this bias and the epilogue's."""
        if self.added_bias is None:
            return own
        if own is None:
            return self.added_bias
        return own + self.added_bias


class EpilogueMatcher:
    """Matches epilogues for one pass. It finds the decomposed activations once, up front."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._decomposed = {match.x: match for match in find_activations(editor)}
        editor.declined.clear()  # Those skipped rewrites belong to recognize-activations.

    def match(self, nodes: list[ir.Node], as_bias: AsBias, residual: ir.Value | None = None) -> Epilogue:
        """Matches the longest epilogue after these nodes. What cuts it short is logged against the first of them."""
        epilogue = Epilogue(list(nodes), residual=residual)
        with self._editor.attempt(nodes[0]):
            while not self._take_decomposed(epilogue):
                if not _take_add(epilogue, as_bias):
                    _take_activation(epilogue, self._editor.dtype(epilogue.result))
                    break
        return epilogue

    def _take_decomposed(self, epilogue: Epilogue) -> bool:
        match = self._decomposed.get(name_of(epilogue.result))
        if match is None or any(node.graph is None for node in match.nodes):
            return False
        require_private(epilogue.nodes[-1], match.nodes)
        parameters = [match.scale for _ in ACTIVATION_PARAMETERS[match.activation]]
        _activate(epilogue, match.activation, parameters, list(match.nodes))
        return True


def _take_add(epilogue: Epilogue, as_bias: AsBias) -> bool:
    add = next((node for node in epilogue.result.consumers() if is_op(node, "Add")), None)
    if add is None or epilogue.residual is not None:
        return False
    require_private(epilogue.nodes[-1], [add])
    other = other_input(add, epilogue.result)
    if other is epilogue.result:
        raise Decline("the Add after it reads its output twice")
    if (constant := constant_of(other)) is None:
        epilogue.residual = other
    elif (bias := as_bias(constant)) is not None:
        epilogue.added_bias = epilogue.bias_with(bias)
    else:
        raise Decline(
            f"the constant added to it, of shape {format_shape(constant.shape)}, is not one value per channel"
        )
    epilogue.nodes.append(add)
    epilogue.parts.append("residual Add" if constant is None else "bias")
    return True


def _take_activation(epilogue: Epilogue, dtype: str | None) -> None:
    readers = (node for node in epilogue.result.consumers() if node.inputs[0] is epilogue.result)
    node = next((each for each in readers if is_op(each, "Swish", *ACTIVATION_PARAMETERS)), None)
    if node is None:
        return
    require_private(epilogue.nodes[-1], [node])
    name = "GeluTanh" if node.attributes.get_string("approximate") == "tanh" else node.op_type
    if name == "Swish":
        if node.attributes.get_float("alpha", 1.0) != 1:
            raise Decline("Swish's alpha is not 1")
        name = "SiLU"
    defaults = ACTIVATION_PARAMETERS[name]
    if name == "Clip":
        defaults = _missing_bounds(node, dtype)
    parameters = [_parameter(node, index, key, defaults[key]) for index, key in enumerate(defaults, start=1)]
    if name == "PRelu":
        required_constant(node.inputs[1], "PRelu's slope")
        epilogue.slope = node.inputs[1]
    _activate(epilogue, name, parameters, [node])


def _missing_bounds(clip: ir.Node, dtype: str | None) -> dict[str, float]:
    """What stands for a bound that Clip leaves out: the largest finite number, which still clips an infinity."""
    if dtype in ("float16", "bfloat16"):
        # These are clipped in float32, whose largest number they round to infinity again.
        return ACTIVATION_PARAMETERS["Clip"]
    given = [input_of(clip, at) is not None or name in clip.attributes for at, name in ((1, "min"), (2, "max"))]
    if dtype != "float32" and not all(given):
        raise Decline("Clip leaves out a bound, and its type's limit may not fit a float32 attribute")
    largest = float(np.finfo(np.float32).max)
    return {"min": -largest, "max": largest}


def _activate(epilogue: Epilogue, name: str, parameters: list[float], nodes: list[ir.Node]) -> None:
    epilogue.nodes += nodes
    epilogue.parts.append(name)
    epilogue.attributes = {"activation": name}
    if parameters:
        epilogue.attributes["activation_params"] = parameters


def _parameter(node: ir.Node, index: int, name: str, default: float) -> float:
    """Reads an activation's parameter from its attribute, or from its input, where Clip has its bounds."""
    if (bound := input_of(node, index)) is None:
        return float(node.attributes.get_float(name, default))
    value = float(required_constant(bound, f"Clip's {name}").item())
    if float(np.float32(value)) != value:
        raise Decline(f"Clip's {name} does not fit a float32 attribute")
    return value
