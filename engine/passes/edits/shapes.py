"""Sets and names the inputs' dimensions."""

from collections.abc import Mapping
from typing import Annotated

import onnx_ir as ir

from onnxscope.engine.graph.values import declared_shape, default_of
from onnxscope.engine.passes.definition import Option
from onnxscope.engine.passes.edits.definition import graph_edit
from onnxscope.engine.passes.edits.editor import ModelEditor
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.records.graph import Dim, Shape
from onnxscope.engine.text.edits import parse_dimension, parse_symbolic_shape
from onnxscope.engine.text.wording import counted, format_shape, listed


@graph_edit("set-shapes", "keeps", "Set or name the dimensions of inputs")
def set_shapes(
    editor: ModelEditor,
    *,
    inputs: tuple[str, ...],
    shapes: Annotated[tuple[str, ...], Option("One for each input, such as 1x3x224x224 or batch,3,?,?.")],
) -> None:
    """Only declarations change. A size that the exporter wrote into a node stays there."""
    if len(inputs) != len(shapes) or len(set(inputs)) != len(inputs):
        raise Decline("each input needs exactly one shape")
    wanted = {}
    for name, text in zip(inputs, shapes, strict=True):
        value = editor.input(name)
        shape = parse_symbolic_shape(text)
        old = declared_shape(value)
        if old is not None and len(old) != len(shape):
            raise Decline(
                f"'{name}' is {format_shape(old)}, and '{text}' has {counted(len(shape), 'dimension')}. "
                "Separate named dimensions with commas, as in batch,sequence"
            )
        wanted[value] = shape
    _declare(editor, wanted)


@graph_edit("set-dimensions", "keeps", "Give named dimensions a size or another name, in all inputs")
def set_dimensions(
    editor: ModelEditor,
    *,
    names: tuple[str, ...],
    values: Annotated[tuple[str, ...], Option("A size or a new name for each.")],
) -> None:
    if len(names) != len(values) or len(set(names)) != len(names):
        raise Decline("each dimension needs exactly one size or new name")
    shapes = {value: shape for value in editor.model.graph.inputs if (shape := declared_shape(value))}
    known = list(dict.fromkeys(dim for shape in shapes.values() for dim in shape if isinstance(dim, str)))
    for name in names:
        if name not in known:
            raise Decline(f"no input has a dimension '{name}'. The named ones are: {listed(known, 20) or 'none'}")
    new: dict[Dim, Dim] = {name: parse_dimension(text) for name, text in zip(names, values, strict=True)}
    _declare(editor, {value: tuple(new.get(dim, dim) for dim in shape) for value, shape in shapes.items()})


def _declare(editor: ModelEditor, wanted: Mapping[ir.Value, Shape]) -> None:
    changed = {value: shape for value, shape in wanted.items() if shape != declared_shape(value)}
    successors = _successors(editor, changed)
    if editor.earlier_passes and any(_is_loosened(old, new) for old, new in successors.items()):
        passes = listed(editor.earlier_passes, 3)
        raise Decline(f"{passes} may have relied on the old sizes. Make this edit before the passes")
    for value, shape in changed.items():
        if not isinstance(value.type, ir.TensorType):
            raise Decline(f"the input '{value.name}' is no tensor")
        default = default_of(value)
        if default is not None and not _allows(shape, tuple(default.shape.numpy())):
            raise Decline(f"the default value of '{value.name}' is {format_shape(default.shape.numpy())}")
        old = declared_shape(value)
        value.shape = ir.Shape(shape)
        editor.infer_again_from(value)
        editor.log((), (), (), f"the input '{value.name}' is now {format_shape(shape)}, not {format_shape(old)}")
    renamed: dict[Dim, Dim] = {
        old: next(iter(new)) for old, new in successors.items() if isinstance(old, str) and len(new) == 1
    }
    for output in editor.model.graph.outputs:
        declared = declared_shape(output)
        if declared is not None and not output.is_graph_input():
            output.shape = ir.Shape([renamed.get(dim, dim) for dim in declared])


def _successors(editor: ModelEditor, changed: Mapping[ir.Value, Shape]) -> dict[int | str, set[Dim]]:
    """What each size and each name in the inputs' declarations becomes, wherever it stands."""
    found: dict[int | str, set[Dim]] = {}
    for value in editor.model.graph.inputs:
        shape = declared_shape(value) or ()
        for old, new in zip(shape, changed.get(value, shape), strict=False):
            if old:
                found.setdefault(old, set()).add(new)
    return found


def _is_loosened(old: int | str, new: set[Dim]) -> bool:
    """Whether the model takes sizes that it did not: another in place of a fixed one, or two for one name."""
    if isinstance(old, int):
        return new != {old}
    return len(new) > 1 or new == {None}


def _allows(shape: Shape, sizes: tuple[int, ...]) -> bool:
    fixed = [(dim, size) for dim, size in zip(shape, sizes, strict=False) if isinstance(dim, int)]
    return len(shape) == len(sizes) and all(dim == size for dim, size in fixed)
