"""One node that reads the batch, with the changes that it needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, name_of
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.passes.edits.batch.position import EXTRA, Position
from onnxscope.engine.passes.edits.batch.tracker import Tracker
from onnxscope.engine.passes.matching import Decline, input_of, operand


class Site:
    """Reading is from the node as it was. Changes collect in `inputs` and `attributes` until `finish`."""

    def __init__(self, node: ir.Node, tracker: Tracker) -> None:
        self.node = node
        self.op = node.op_type
        self.tracker = tracker
        self.opset = tracker.editor.opset
        self.inputs: list[ir.Value | Array | None] = list(node.inputs)
        self.attributes: dict[str, Any] = dict(node.attributes)
        # By index, the positions of the inputs that hold the batch.
        self.batched = {at: found for at, value in enumerate(node.inputs) if (found := tracker.position(value))}
        self.result_shape = tracker.shape(node.outputs[0])
        self._reasons: list[str] = []

    @property
    def given(self) -> list[int]:
        """The indices of the inputs that are not left out."""
        return [at for at, value in enumerate(self.node.inputs) if value is not None]

    def shape(self, index: int = 0) -> Sizes:
        return self.tracker.shape(input_of(self.node, index))

    def rank(self, index: int = 0) -> int:
        return len(self.shape(index))

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default

    def parameter(self, name: str, index: int) -> list[int] | None:
        """The traced integers of what is an attribute in older opsets and an input in newer ones."""
        if name in self.node.attributes:
            return list(self.attribute(name))
        if (value := input_of(self.node, index)) is None:
            return None
        if index in self.batched or name_of(value) not in self.tracker.sample_run.values:
            raise Decline(f"its {name} would differ from sample to sample")
        return [int(each) for each in self.tracker.sample_run.values[name_of(value)].flat]

    def is_constant(self, index: int) -> bool:
        """Whether a parameter is the same in every run."""
        value = input_of(self.node, index)
        return value is None or name_of(value) in self.tracker.sample_run.fixed_values

    def set_parameter(self, name: str, index: int, values: Sequence[int], reason: str = "") -> None:
        if name in onnx.defs.get_schema(self.op, self.opset).attributes:
            self.attributes[name] = list(values)
            self.explain(reason)
            return
        old = self.tracker.sample_run.values.get(name_of(input_of(self.node, index)))
        # Slice's parameters must all have one type, and CumSum's axis is a scalar.
        like = self.tracker.sample_run.values[name_of(self.node.inputs[1])] if self.op == "Slice" else old
        array = np.array(values, np.int64 if like is None else like.dtype)
        self.set_input(index, array.reshape(()) if old is not None and old.ndim == 0 else array, reason)

    def set_input(self, index: int, value: ir.Value | Array, reason: str = "") -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = value
        self.explain(reason)

    def set_entry(self, name: str, index: int, entry: int, number: int, reason: str) -> None:
        """Replaces one of a parameter's integers, also where the model computes the others."""
        values = self.parameter(name, index) or []
        if self.is_constant(index):
            if values[entry] != number:
                values[entry] = number
                self.set_parameter(name, index, values, reason)
            return
        old = operand(self.node, index)
        is_entry = (np.arange(len(values)) == entry).astype(self.tracker.sample_run.values[name_of(old)].dtype)
        others = self.tracker.add("Mul", old, 1 - is_entry)
        self.set_input(index, self.tracker.add("Add", others, is_entry * number), reason)

    def move(self, index: int, target: Position) -> None:
        """Gives the node this input with its batch at the target."""
        value = operand(self.node, index)
        if self.batched.get(index) == target:
            return
        if name_of(value) in self.tracker.sample_run.sequences:
            raise Decline("the batch cannot be moved inside a sequence")
        if index not in self.batched:
            reason = f"'{value.name}' is repeated for each sample"
        elif target == EXTRA:
            reason = f"'{value.name}' gets an axis of its own for the batch"
        else:
            reason = f"the batch of '{value.name}' is moved to axis {target.axis}"
        self.set_input(index, self.tracker.moved(value, target), reason)

    def lifted(self, index: int, rank: int = 0) -> ir.Value:
        """An input with its batch on an extra axis, and with axes of size 1 after that up to this rank."""
        self.move(index, EXTRA)
        x = self.inputs[index]
        assert isinstance(x, ir.Value)
        if missing := max(rank - self.rank(index), 0):
            x = self.tracker.patch.with_axes("Unsqueeze", x, range(1, missing + 1))
            self.set_input(index, x, "its operands are aligned behind the batch")
        return x

    def explain(self, reason: str) -> None:
        if reason:
            self._reasons.append(reason)

    def finish(self, *positions: Position | None) -> None:
        """Makes the changes, if there are any, and records where the batch lies in each output."""
        node = self.node
        self._record(positions)
        if self._reasons:
            patch = self.tracker.patch
            count = len(node.outputs)
            new = patch.node(self.op, self.inputs, self.attributes, domain=node.domain, outputs=count, like=node)
            patch.commit(dict(zip(node.outputs, new.outputs, strict=True)), "; ".join(self._reasons))

    def replace(self, result: ir.Value | Array, position: Position | None, reason: str) -> None:
        """Puts a value that was just made in the place of the node's one output."""
        self._record([position])
        self.tracker.patch.commit({self.node.outputs[0]: result}, reason)

    def _record(self, positions: Sequence[Position | None]) -> None:
        for value, position in zip(self.node.outputs, positions, strict=False):
            if position is not None and value.name:
                self.tracker.positions[value.name] = position
