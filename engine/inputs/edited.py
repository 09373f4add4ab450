"""Carries feeds across an edit, which may have renamed, cut, retyped or resized the model's inputs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds, make_feeds
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.interpreter import Interpreter, require_supported
from onnxscope.engine.ops.program import Value
from onnxscope.engine.passes.edits.interface import Counterpart
from onnxscope.engine.passes.history import AppliedEdit, Step
from onnxscope.engine.records.errors import ModelError, UnsupportedError, UsageError
from onnxscope.engine.records.graph import Shape
from onnxscope.engine.records.inputs import InputInfo, InputOptions


def cut_inputs(step: Step, edit: AppliedEdit) -> list[str]:
    """The tensors inside the step before that the edit has made inputs."""
    names = (edit.interface.of_input(name).name for name in step.program.inputs)
    return [name for name in names if name not in edit.before.program.inputs]


def feeds_after(step: Step, edit: AppliedEdit, before: Feeds) -> Feeds:
    """The edited step's feeds that mean the same as these. A generated value that no longer fits is generated anew.

    Raises UsageError for a given value that does not fit, and where a new input's value cannot be computed.
    """
    old = _with_cut_inputs(step, edit, before)
    inputs = {each.name: each for each in map(declared, step.model.graph.inputs)}
    sources = {name: old[edit.interface.of_input(name).name] for name in inputs}
    fixed = _fixed_dimensions({name: each.shape for name, each in inputs.items()}, sources)
    kept: dict[str, tuple[Value, InputInfo]] = {}
    shapes: dict[str, Sizes] = {}
    for name, (value, info) in sources.items():
        counterpart = edit.interface.of_input(name)
        if counterpart.to_new is not None:
            converted = _converted(counterpart, value, info)
            if converted is not None:
                kept[name] = converted, replace(info, source=f"{info.source}, converted")
            elif inputs[name].shape is not None:
                with suppress(UsageError):
                    shapes[name] = counterpart.to_new(np.zeros_like(value)).shape
            continue
        shape = _resized(info, inputs[name].shape, fixed)
        if shape == info.shape or not info.generated or counterpart.name not in edit.before.program.inputs:
            kept[name] = value, info
        elif shape is not None:
            shapes[name] = shape
    return _feeds_of(step.model, kept, shapes, before.seed)


def feeds_before(step: Step, edit: AppliedEdit, after: Feeds) -> Feeds:
    """The feeds of the step before that mean the same as these. Inputs that the edit has dropped are generated.

    Raises UsageError if that step does not take them.
    """
    kept: dict[str, tuple[Value, InputInfo]] = {}
    for info, value in zip(after.infos, after.values, strict=True):
        counterpart = edit.interface.of_input(info.name)
        if counterpart.name in edit.before.program.inputs:
            kept[counterpart.name] = (counterpart.to_old(value) if counterpart.to_old else value), info
    return _feeds_of(edit.before.model, kept, {}, after.seed)


def _with_cut_inputs(step: Step, edit: AppliedEdit, before: Feeds) -> dict[str, tuple[Value, InputInfo]]:
    """The feeds by name, and the tensors that have become inputs, as the step before computes them."""
    found = {info.name: (value, info) for info, value in zip(before.infos, before.values, strict=True)}
    names = cut_inputs(step, edit)
    if not names:
        return found
    program = edit.before.program.computing(names)
    try:
        require_supported(program)
        values = Interpreter(before.seed).run(program, before.values)
    except (ModelError, UnsupportedError) as error:
        raise UsageError(f"The part that was cut off cannot compute the new inputs: {error}") from error
    for name, value in zip(names, values, strict=True):
        shape = value.shape if isinstance(value, np.ndarray) else ()
        found[name] = value, InputInfo(name, "", shape, None, before.generated, "computed by the part that was cut off")
    return found


def _converted(counterpart: Counterpart, value: Array, info: InputInfo) -> Array | None:
    """The value for a converted input. None for a generated one that the conversion would flatten or refuse."""
    assert counterpart.to_new is not None
    assert counterpart.to_old is not None
    if not info.generated:
        return counterpart.to_new(value)
    with suppress(UsageError):
        converted = counterpart.to_new(value)
        if converted.dtype.kind not in "biu" or np.array_equal(counterpart.to_old(converted), value):
            return converted
    return None


def _fixed_dimensions(
    shapes: Mapping[str, Shape | None], sources: Mapping[str, tuple[Value, InputInfo]]
) -> dict[str, int]:
    """The named dimensions that have a fixed size now. Inputs that still have the name must follow."""
    fixed: dict[str, int] = {}
    for name, (_, info) in sources.items():
        if len(info.declared_shape or ()) == len(shapes[name] or ()):
            pairs = zip(info.declared_shape or (), shapes[name] or (), strict=True)
            fixed |= {old: new for old, new in pairs if isinstance(old, str) and isinstance(new, int)}
    return fixed


def _resized(info: InputInfo, shape: Shape | None, fixed: Mapping[str, int]) -> Sizes | None:
    """The sizes nearest to the old ones that the new declaration allows. None if its rank is another."""
    if shape is None:
        return info.shape
    if len(shape) != len(info.shape):
        return None
    sizes = []
    for dim, size in zip(shape, info.shape, strict=True):
        if isinstance(dim, str):
            sizes.append(fixed.get(dim, size))
        else:
            sizes.append(dim or size)
    return tuple(sizes)


def _feeds_of(
    model: ir.Model, kept: Mapping[str, tuple[Value, InputInfo]], shapes: Mapping[str, Sizes], seed: int
) -> Feeds:
    """The model's feeds with these values, which keep their origins. The others are generated."""
    arrays = {name: value for name, (value, _) in kept.items()}
    made = make_feeds(model, InputOptions(shapes=shapes, seed=seed), arrays)
    infos = []
    for info in made.infos:
        origin = kept[info.name][1] if info.name in kept else info
        infos.append(replace(info, generated=origin.generated, source=origin.source, assumed=origin.assumed))
    return replace(made, infos=tuple(infos))
