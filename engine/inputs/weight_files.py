"""Reads the file that an edit takes a weight's values from."""

from pathlib import Path

from onnxscope.engine.graph.files import reading, sha256_of
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.array_files import read_arrays
from onnxscope.engine.records.errors import EditRefused
from onnxscope.engine.records.inputs import ARRAY_SUFFIXES
from onnxscope.engine.records.steps import FILE_OPTION, HASH_OPTION, PassChoice
from onnxscope.engine.text.wording import listed


def pinned(choice: PassChoice) -> PassChoice:
    """The choice with its file's full path and present hash. It fails from now on if the file changes."""
    if not choice.options.get(FILE_OPTION):
        return choice
    path = Path(str(choice.options[FILE_OPTION])).expanduser().absolute()
    with reading(path, EditRefused) as file:
        sha256 = sha256_of(file)
    if str(choice.options.get(HASH_OPTION) or sha256).lower() != sha256:
        raise EditRefused(f"{choice.name} is refused: {path} has changed since the edit was made.")
    return PassChoice(choice.name, {**choice.options, FILE_OPTION: str(path), HASH_OPTION: sha256})


def read_weight(choice: PassChoice) -> Array | None:
    """The array in a pinned choice's file: the only one, or else the one with the weight's name."""
    if not choice.options.get(FILE_OPTION):
        return None
    path = Path(str(choice.options[FILE_OPTION]))
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        raise EditRefused(f"A weight's values come from one of {', '.join(ARRAY_SUFFIXES)}, and {path} is none.")
    arrays = read_arrays(path)
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    name = str(choice.options.get("weight"))
    if name not in arrays:
        raise EditRefused(f"{path} has no array '{name}'. It has: {listed(list(arrays), 20)}.")
    return arrays[name]
