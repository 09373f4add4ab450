"""The edit itself: it finds the batch in the inputs, walks the graph, and declares the outputs."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import onnx_ir as ir

from onnxscope.engine.graph.shapes import Fact
from onnxscope.engine.graph.values import declared_shape, default_of, is_op, name_of, subgraphs_of, values_of
from onnxscope.engine.passes.definition import Option
from onnxscope.engine.passes.edits.batch.position import EXTRA, FIRST, Position
from onnxscope.engine.passes.edits.batch.propagation import propagate
from onnxscope.engine.passes.edits.batch.sample_run import SampleRun, output_axes_if_unbaked, run_sample
from onnxscope.engine.passes.edits.batch.tracker import Tracker
from onnxscope.engine.passes.edits.declarations import is_loop_control
from onnxscope.engine.passes.edits.definition import graph_edit
from onnxscope.engine.passes.edits.editor import ModelEditor
from onnxscope.engine.passes.edits.interface import Counterpart
from onnxscope.engine.passes.freeze_shapes import take_decided_branches
from onnxscope.engine.passes.inline_functions import inline, own_functions
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.records.graph import Dim, Shape
from onnxscope.engine.text.wording import format_shape

DEFAULT_NAME = "batch"


@graph_edit("dynamic-batch", "proves", "Make the batch dynamic, with the sizes that the exporter baked in")
def dynamic_batch(
    editor: ModelEditor,
    *,
    dimension: Annotated[str, Option("The name of the batch dimension.")] = DEFAULT_NAME,
    inputs: Annotated[
        tuple[str, ...],
        Option("The inputs that have the batch, as NAME or NAME:AXIS. By default, all that can.", names_nodes=True),
    ] = (),
) -> None:
    """f(x[1, …]) → f(x[batch, …]), so that each sample gets the result that it would get alone."""
    name = dimension.strip()
    if not name or name.lstrip("-").isdigit() or name in ("?", "None"):
        raise Decline(f"'{name}' is no name for a dimension")
    axes = _chosen_axes(editor, inputs) if inputs else _likely_axes(editor)
    _require_free_name(editor, axes, name)
    graph = editor.model.graph
    old_shapes = [declared_shape(value) for value in graph.outputs]
    single = run_sample(editor.model, axes, editor.facts)
    positions: Sequence[Position | None]
    if (output_axes := output_axes_if_unbaked(single, axes)) is not None:
        positions = [Position(axis) for axis in output_axes]
    else:
        inline(editor, own_functions(editor.model))
        take_decided_branches(editor)
        if editor.rewrites:
            single = run_sample(editor.model, axes, editor.facts)
        first = next(iter(axes))
        tracker = Tracker(editor, single, editor.input(first), axes[first])
        tracker.positions.update({each: Position(axis) for each, axis in axes.items()})
        for node in list(graph):
            if node.graph is not None:
                propagate(node, tracker)
        positions = [_settle_output(editor, tracker, at) for at in range(len(graph.outputs))]
        editor.drop_unused_weights()
    _forget_inner_shapes(editor)
    for input_name, axis in axes.items():
        _declare_input(editor, editor.input(input_name), axis, name)
    for value, shape, position in zip(graph.outputs, old_shapes, positions, strict=True):
        if position is not None and not value.is_graph_input():
            value.shape = ir.Shape(_with_batch(shape, single, name_of(value), position, name))


def _likely_axes(editor: ModelEditor) -> dict[str, int]:
    """The batch axis of each input that has one. It is the first, unless a recurrent node says otherwise."""
    axes = {}
    for value in editor.model.graph.inputs:
        shape = declared_shape(value)
        if not shape or default_of(value) is not None:
            continue
        axis = _recurrent_axis(value)
        if axis is None or axis >= len(shape):
            # A sequence that comes first leaves the second axis to the batch.
            is_second = len(shape) == 3 and shape[0] != 1 and shape[1] == 1
            axis = 1 if is_second and "batch" not in str(shape[0]).lower() and _is_sequence(shape[0]) else 0
        if _can_be_batch(shape[axis]):
            axes[name_of(value)] = axis
    if not axes:
        shapes = ", ".join(
            f"'{each.name}' is {format_shape(declared_shape(each))}" for each in editor.model.graph.inputs
        )
        raise Decline(
            f"no input starts with a batch of 1 ({shapes}). Export at a batch of 1, or name the axis as NAME:AXIS"
        )
    return axes


def _is_sequence(dim: Dim) -> bool:
    return isinstance(dim, int) or any(word in str(dim).lower() for word in ("seq", "len", "time"))


def _can_be_batch(dim: Dim) -> bool:
    return not isinstance(dim, int) or dim <= 1


def _recurrent_axis(value: ir.Value) -> int | None:
    """The batch axis of an input that is a recurrent node's sequence or state, or that holds those of all layers."""
    for node, index in value.uses():
        if is_op(node, "GRU", "LSTM", "RNN") and index in (0, 5, 6):
            return 0 if node.attributes.get_int("layout", 0) else 1
        if index == 0 and is_op(node, "Cast", "Identity", "Slice", "Split"):
            for result in node.outputs:
                if (axis := _recurrent_axis(result)) is not None:
                    return axis
    return None


def _chosen_axes(editor: ModelEditor, inputs: Sequence[str]) -> dict[str, int]:
    names = [name_of(value) for value in editor.model.graph.inputs]
    axes = {}
    for text in inputs:
        # TensorFlow's names end in ":0" themselves.
        name, _, number = (text, "", "0") if text in names or ":" not in text else text.rpartition(":")
        shape = declared_shape(editor.input(name)) or ()
        if not number.isdecimal() or int(number) >= len(shape):
            raise Decline(f"the input '{name}' is {format_shape(shape)}, which has no axis {number}")
        if not _can_be_batch(shape[int(number)]):
            raise Decline(
                f"axis {number} of '{name}' has the size {shape[int(number)]}. Export the model at a batch of 1"
            )
        axes[name] = int(number)
    return axes


def _require_free_name(editor: ModelEditor, axes: Mapping[str, int], name: str) -> None:
    for value in editor.model.graph.inputs:
        for axis, dim in enumerate(declared_shape(value) or ()):
            if dim == name and axes.get(name_of(value)) != axis:
                raise Decline(f"axis {axis} of '{value.name}' is called '{name}' already. Choose another name")


def _settle_output(editor: ModelEditor, tracker: Tracker, index: int) -> Position | None:
    """Gives an output a layout in which each sample is one slice, and returns where the batch lies then."""
    graph = editor.model.graph
    value = graph.outputs[index]
    name = name_of(value)
    source = tracker.position(value)
    producer = value.producer()
    if source is None or producer is None or name in tracker.sample_run.sequences:
        return None
    shape = tracker.shape(value)
    if source != EXTRA and (shape[source.axis] == 1 or source == FIRST):
        return source
    target = FIRST if shape[:1] == (1,) else EXTRA
    if target == EXTRA:
        editor.interface.outputs[name] = Counterpart(name, to_new=lambda array: array[None])
        editor.notes.append(f"The output '{name}' had no axis for the batch, and has one in front now.")
    if source != target:
        tracker.visit(producer)
        moved = tracker.moved(value, target)
        value.name = editor.fresh_value_name(name)
        moved.name = name
        moved.type = value.type
        moved.doc_string = value.doc_string
        graph.outputs[index] = moved
        tracker.patch.commit({}, f"the output '{name}' gets the batch in front")
    return target


def _forget_inner_shapes(editor: ModelEditor) -> None:
    """The shapes that were declared or inferred inside the graph are those of a batch of 1."""
    model = editor.model
    editor.facts = {name: Fact(fact.type) for name, fact in editor.facts.items()}
    scan_bodies = [body for node in model.graph.all_nodes() if is_op(node, "Scan") for body in subgraphs_of(node)]
    for graph in model.graphs():
        for value in values_of(graph):
            is_outermost = graph is model.graph and (value.is_graph_input() or value.is_graph_output())
            if is_outermost or value.is_initializer() or is_loop_control(value):
                continue
            if graph in scan_bodies and value.is_graph_output() and value.shape is not None:
                # ONNX Runtime must be told their ranks.
                value.shape = ir.Shape([None] * len(value.shape))
            else:
                value.shape = None


def _declare_input(editor: ModelEditor, value: ir.Value, axis: int, name: str) -> None:
    shape = list(declared_shape(value) or ())
    shape[axis] = name
    value.shape = ir.Shape(shape)
    editor.log((), (), (), f"the input '{value.name}' takes {format_shape(shape)}")


def _with_batch(declared: Shape | None, single: SampleRun, output: str, position: Position, name: str) -> Shape:
    """An output's shape, from the sizes that are fixed and from what the file declared of the others."""
    traced = single.shapes[output]
    if declared is None or len(declared) != len(traced):
        declared = (None,) * len(traced)
    dims: list[Dim] = []
    for axis, (size, dim) in enumerate(zip(traced, declared, strict=True)):
        if single.is_fixed(output, axis) or dim == size:
            dims.append(size)
        else:
            dims.append(dim if isinstance(dim, str) else None)
    own = None if position == EXTRA else dims[position.axis]
    if position == EXTRA:
        dims.insert(0, name)
    elif traced[position.axis] == 1:
        dims[position.axis] = name
    else:
        dims[position.axis] = f"{own}*{name}" if isinstance(own, int) else None
    return tuple(dims)
