"""Matches what a fused product can take in after itself: a bias, a residual and an activation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of, is_op, name_of
from onnxscope.engine.ops.fused import ACTIVATION_PARAMETERS
from onnxscope.engine.passes.activation_patterns import find_gated
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline, input_of, other_input, require_private, required_constant
from onnxscope.engine.text.wording import format_shape

AsBias = Callable[[Array], Array | None]


@dataclass
class Epilogue:
    nodes: list[ir.Node]  # starting with the product
    added_bias: Array | None = None  # one value per channel
    residual: ir.Value | None = None
    slope: ir.Value | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    parts: list[str] = field(default_factory=list)

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    def describe(self) -> str:
        parts = list(dict.fromkeys(self.parts))
        return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))

    def bias_with(self, own: Array | None) -> Array | None:
        return own if self.added_bias is None else self.added_bias if own is None else own + self.added_bias


class TailMatcher:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._gated = {match.x: match for match in find_gated(editor)}
        editor.declined.clear()  # Those are the near misses of another pass.

    def match(self, nodes: list[ir.Node], as_bias: AsBias, residual: ir.Value | None = None) -> Epilogue:
        """As much as can be fused. What stops the match short is logged against the product."""
        tail = Epilogue(list(nodes), residual=residual)
        with self._editor.attempt(nodes[0]):
            while not self._take_gated(tail):
                if not _take_add(tail, as_bias):
                    _take_activation(tail)
                    break
        return tail

    def _take_gated(self, tail: Epilogue) -> bool:
        match = self._gated.get(name_of(tail.result))
        if match is None or any(node.graph is None for node in match.nodes):
            return False
        require_private(tail.nodes[-1], match.nodes)
        _activate(
            tail, match.activation, [match.scale] * len(ACTIVATION_PARAMETERS[match.activation]), list(match.nodes)
        )
        return True


def _take_add(tail: Epilogue, as_bias: AsBias) -> bool:
    add = next((node for node in tail.result.consumers() if is_op(node, "Add")), None)
    if add is None or tail.residual is not None:
        return False
    require_private(tail.nodes[-1], [add])
    other = other_input(add, tail.result)
    if other is tail.result:
        raise Decline("the Add after it reads its output twice")
    if (constant := constant_of(other)) is None:
        tail.residual = other
    elif (bias := as_bias(constant)) is not None:
        tail.added_bias = tail.bias_with(bias)
    else:
        raise Decline(
            f"the constant added to it, of shape {format_shape(constant.shape)}, is not one value per channel"
        )
    tail.nodes.append(add)
    tail.parts.append("residual Add" if constant is None else "bias")
    return True


def _take_activation(tail: Epilogue) -> None:
    readers = (node for node in tail.result.consumers() if node.inputs[0] is tail.result)
    if (node := next((each for each in readers if is_op(each, "Swish", *ACTIVATION_PARAMETERS)), None)) is None:
        return
    require_private(tail.nodes[-1], [node])
    name = "GeluTanh" if node.attributes.get_string("approximate") == "tanh" else node.op_type
    if name == "Swish":
        if node.attributes.get_float("alpha", 1.0) != 1:
            raise Decline("Swish's alpha is not 1")
        name = "SiLU"
    parameters = [_parameter(node, at, *each) for at, each in enumerate(ACTIVATION_PARAMETERS[name].items(), 1)]
    if name == "PRelu":
        required_constant(node.inputs[1], "PRelu's slope")
        tail.slope = node.inputs[1]
    _activate(tail, name, parameters, [node])


def _activate(tail: Epilogue, name: str, parameters: list[float], nodes: list[ir.Node]) -> None:
    tail.nodes += nodes
    tail.parts.append(name)
    tail.attributes = {"activation": name} | ({"activation_params": parameters} if parameters else {})


def _parameter(node: ir.Node, index: int, name: str, default: float) -> float:
    if (bound := input_of(node, index)) is None:
        return float(node.attributes.get_float(name, default))
    value = float(required_constant(bound, f"Clip's {name}").item())
    if float(np.float32(value)) != value:
        raise Decline(f"Clip's {name} does not fit a float32 attribute")
    return value
