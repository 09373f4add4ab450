"""The flags of `edit`, as the edits that they stand for."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from typer import Option

from onnxscope.app.commands.options import Group
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.names import split_names
from onnxscope.engine.records.steps import PassChoice

_Texts = list[str] | None
# An argument of an operator's call, in which a list in brackets may hold commas.
_ARGUMENT = re.compile(r"(?:\[(?:[^\[\]]|\[[^\[\]]*\])*\]|[^,])+")


def _flag(name: str, metavar: str, description: str) -> Any:
    return Option(name, metavar=metavar, help=description, rich_help_panel="Edits, in the order that they are made")


def _edits(
    add_output: Annotated[_Texts, _flag("--add-output", "TENSOR", "Make a tensor an output. Repeatable.")] = None,
    drop_output: Annotated[_Texts, _flag("--drop-output", "NAME", "Drop an output. Repeatable.")] = None,
    cut_inputs: Annotated[_Texts, _flag("--inputs", "a,b", "Cut the model so that these are its inputs.")] = None,
    cut_outputs: Annotated[_Texts, _flag("--outputs", "a,b", "Cut the model so that these are its outputs.")] = None,
    set_weight: Annotated[_Texts, _flag("--set-weight", "NAME=FILE", "Replace a weight. Repeatable.")] = None,
    set_attribute: Annotated[
        _Texts, _flag("--set-attribute", "NODE.KEY=VALUE", "Set an attribute, or with no value remove it. Repeatable.")
    ] = None,
    rewire: Annotated[
        _Texts, _flag("--rewire", "NODE.N=TENSOR", "Let a node's input N, from 0, read this tensor. Repeatable.")
    ] = None,
    insert: Annotated[
        _Texts, _flag("--insert", "TENSOR=OP(…)", "Insert a node after a tensor, as in y=Softmax(axis=1). Repeatable.")
    ] = None,
    remove: Annotated[_Texts, _flag("--remove", "NODE", "Remove a node, and pass its input on. Repeatable.")] = None,
    set_shape: Annotated[
        _Texts, _flag("--set-shape", "NAME=Nx3x224x224", "Set or name an input's dimensions. Repeatable.")
    ] = None,
    dynamic_batch: Annotated[
        bool, _flag("--dynamic-batch", "", "Make the batch dynamic, with the sizes that the exporter baked in.")
    ] = False,
    batch_input: Annotated[
        _Texts, _flag("--batch-input", "NAME[:AXIS]", "With --dynamic-batch: only these inputs have it. Repeatable.")
    ] = None,
    set_dim: Annotated[
        _Texts, _flag("--set-dim", "NAME=SIZE|NAME", "Fix or rename a dimension in all inputs. Repeatable.")
    ] = None,
    input_type: Annotated[_Texts, _flag("--input-type", "NAME=TYPE", "Change an input's type. Repeatable.")] = None,
    output_type: Annotated[_Texts, _flag("--output-type", "NAME=TYPE", "Change an output's type. Repeatable.")] = None,
    rename: Annotated[
        _Texts, _flag("--rename", "OLD=NEW", "Rename an input, an output, a tensor or else a node. Repeatable.")
    ] = None,
    rename_node: Annotated[
        _Texts, _flag("--rename-node", "OLD=NEW", "Rename a node that shares its name with a tensor. Repeatable.")
    ] = None,
    set_metadata: Annotated[
        _Texts, _flag("--set-metadata", "KEY=VALUE", "Set metadata, or with no value remove it. Repeatable.")
    ] = None,
    weights: Annotated[
        Literal["inside", "external"] | None,
        _flag("--weights", "inside|external", "Store the weights inside the file, or as external data."),
    ] = None,
) -> tuple[PassChoice, ...]:
    """Renaming comes after all that takes a name, so that every flag uses the names that the file has."""
    choices = list(_interface_edits(add_output or (), drop_output or (), cut_inputs, cut_outputs))
    for name, file in _pairs("--set-weight", "NAME=FILE", set_weight):
        choices.append(PassChoice("set-weight", {"weight": name, "file": file}))
    for node, key, value in _node_settings("--set-attribute", "NODE.KEY=VALUE", r"\w+", set_attribute):
        choices.append(PassChoice("set-attribute", {"node": node, "key": key, "value": value}))
    for node, position, tensor in _node_settings("--rewire", "NODE.0=TENSOR", r"\d+", rewire):
        choices.append(PassChoice("rewire", {"node": node, "input": position, "tensor": tensor}))
    choices += map(_insertion, insert or ())
    if remove:
        choices.append(PassChoice("remove", {"nodes": tuple(remove)}))
    if set_shape:
        names, shapes = _columns("--set-shape", "NAME=1x3x224x224", set_shape)
        choices.append(PassChoice("set-shapes", {"inputs": names, "shapes": shapes}))
    if batch_input and not dynamic_batch:
        raise UsageError("--batch-input goes with --dynamic-batch.")
    if dynamic_batch:
        choices.append(PassChoice("dynamic-batch", {"inputs": tuple(batch_input)} if batch_input else {}))
    if set_dim:
        names, values = _columns("--set-dim", "batch=1", set_dim)
        choices.append(PassChoice("set-dimensions", {"names": names, "values": values}))
    for name, dtype in _pairs("--input-type", "NAME=float16", input_type):
        choices.append(PassChoice("set-input-type", {"input": name, "dtype": dtype}))
    for name, dtype in _pairs("--output-type", "NAME=float16", output_type):
        choices.append(PassChoice("set-output-type", {"output": name, "dtype": dtype}))
    if rename:
        old, new = _columns("--rename", "OLD=NEW", rename)
        choices.append(PassChoice("rename", {"old": old, "new": new}))
    if rename_node:
        old, new = _columns("--rename-node", "OLD=NEW", rename_node)
        choices.append(PassChoice("rename", {"old": old, "new": new, "what": "node"}))
    if set_metadata:
        choices.append(PassChoice("set-metadata", {"entries": tuple(set_metadata)}))
    if weights:
        choices.append(PassChoice("store-weights", {"where": weights}))
    return tuple(choices)


Edits = Annotated[tuple[PassChoice, ...], Group(_edits)]


def _interface_edits(
    added: Sequence[str], dropped: Sequence[str], inputs: _Texts, outputs: _Texts
) -> Iterator[PassChoice]:
    if outputs and dropped:
        raise UsageError("--outputs names all outputs, so --drop-output cannot go with it.")
    if added and not outputs:
        yield PassChoice("add-outputs", {"tensors": tuple(added)})
    if dropped:
        yield PassChoice("drop-outputs", {"outputs": tuple(dropped)})
    cut = {}
    if inputs:
        cut["inputs"] = _names("--inputs", inputs)
    if outputs:
        listed = _names("--outputs", outputs)
        cut["outputs"] = (*listed, *(name for name in added if name not in listed))
    if cut:
        yield PassChoice("cut", cut)


def _names(flag: str, texts: Sequence[str]) -> tuple[str, ...]:
    names = tuple(name.strip() for text in texts for name in split_names(text) if name.strip())
    if not names:
        raise UsageError(f"{flag} takes at least one name.")
    return names


def _pairs(flag: str, form: str, texts: _Texts) -> Iterator[tuple[str, str]]:
    """Splits each NAME=VALUE at its last sign, because a name may hold one too."""
    for text in texts or ():
        name, _, value = text.rpartition("=")
        if not name or not value:
            raise UsageError(f"{flag} is written {form}, not '{text}'.")
        yield name, value


def _columns(flag: str, form: str, texts: _Texts) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of all pairs, and their values."""
    names, values = zip(*_pairs(flag, form, texts), strict=True)
    return names, values


def _node_settings(flag: str, form: str, key: str, texts: _Texts) -> Iterator[tuple[str, str, str]]:
    """Splits each NODE.KEY=VALUE at its last .KEY=, because a node's name may hold one too. `key` is a pattern."""
    for text in texts or ():
        match = re.fullmatch(rf"(.+)\.({key})=(.*)", text, re.DOTALL)
        if match is None:
            raise UsageError(f"{flag} is written {form}, not '{text}'.")
        yield match[1], match[2], match[3]


def _insertion(text: str) -> PassChoice:
    """Reads TENSOR=OP or TENSOR=OP(INPUT, …, KEY=VALUE, …)."""
    match = re.fullmatch(r"(.+?)=\s*([A-Z]\w*)\s*(?:\((.*)\))?\s*", text)
    if match is None:
        raise UsageError(f"--insert is written TENSOR=OP, or as in y=Clip(0,6) and y=Softmax(axis=1), not '{text}'.")
    arguments = [each.strip() for each in _ARGUMENT.findall(match[3] or "")]
    attributes = tuple(each for each in arguments if re.match(r"\w+\s*=", each))
    inputs = tuple(each for each in arguments if each not in attributes)
    return PassChoice("insert", {"op": match[2], "after": match[1], "inputs": inputs, "attributes": attributes})
