"""Works out which input each `--input` is for, and reads its value."""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from onnxscope.engine.graph.value_types import DeclaredValue, SequenceType
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.array_files import read_arrays, read_sequence
from onnxscope.engine.inputs.images import is_image, read_image, takes_images
from onnxscope.engine.ops.program import Value
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import ARRAY_SUFFIXES, InputOptions
from onnxscope.engine.text.wording import listed

_log = logging.getLogger("onnxscope")

_Inputs = Mapping[str, DeclaredValue]
_Found = tuple[str, tuple[Value, str]]


def read_sources(options: InputOptions, inputs: _Inputs) -> dict[str, tuple[Value, str]]:
    """Reads each source, and returns the values by input name with where each came from.

    Of two sources for one input, the later counts.
    """
    given = dict(found for source in options.sources for found in _read(source, inputs, options))
    if options.mean or options.scale or options.channel_order != "rgb":
        for name, (_, origin) in given.items():
            if takes_images(inputs[name]) and is_array_file(origin):
                _log.warning("A mean, scale or channel order applies only to images, so '%s' is fed as it is.", name)
    return given


def is_array_file(origin: str) -> bool:
    return origin.lower().endswith(ARRAY_SUFFIXES)


def unknown_input(name: str, names: Sequence[str]) -> UsageError:
    return UsageError(f"The model has no input '{name}'. Its inputs are: {listed(names, 40) or 'none'}.")


def _read(source: str, inputs: _Inputs, options: InputOptions) -> Iterator[_Found]:
    """The values in one source: NAME=…, a folder or a file."""
    if "\0" in source:
        raise UsageError("An input cannot hold a NUL character.")
    path = Path(os.path.expanduser(source))
    # The longest match, because names may hold "=" too.
    named = [name for name in inputs if source.startswith(f"{name}=")]
    name = max(named, key=len, default="")
    if name:
        yield name, _one_value(inputs[name], source[len(name) + 1 :], options)
    elif source and os.path.isdir(path):
        yield from _from_folder(path, inputs, options)
    elif "=" in source and not os.path.exists(path):
        raise unknown_input(source.partition("=")[0], list(inputs))
    else:
        yield from _from_file(path, inputs, options)


def _from_folder(folder: Path, inputs: _Inputs, options: InputOptions) -> Iterator[_Found]:
    def is_input(file: Path) -> bool:
        is_other = file.name.startswith(".") or re.fullmatch(r"output_\d+", file.stem)
        return file.stem in inputs or not is_other

    readable = (file for file in folder.glob("*") if file.suffix.lower() in ARRAY_SUFFIXES or is_image(file))
    files = sorted(filter(is_input, readable))
    # Beside arrays, an image counts only if it is named after an input.
    if any(not is_image(file) for file in files):
        files = [file for file in files if not is_image(file) or file.stem in inputs]
    if not files:
        raise UsageError(f"{folder} holds no .npy, .npz or .pb file, and no image.")
    taken: dict[str, Path] = {}
    for file in files:
        for name, found in _from_file(file, inputs, options):
            if taken.setdefault(name, file) != file:
                raise UsageError(f"{folder}: both {taken[name].name} and {file.name} give '{name}'. Name one file.")
            yield name, found


def _from_file(path: Path, inputs: _Inputs, options: InputOptions) -> Iterator[_Found]:
    if is_image(path):
        takers = [name for name, each in inputs.items() if takes_images(each) or len(inputs) == 1]
        if path.stem not in inputs and len(takers) != 1:
            raise UsageError(f"Say which input the image is for, as NAME={path}. They are: {listed(list(inputs))}.")
        name = path.stem if path.stem in inputs else takers[0]
        yield name, read_image(path, inputs[name], options)
    elif (owner := _input_for("", path, list(inputs))) and _is_sequence_file(inputs[owner], path):
        yield owner, (read_sequence(path), str(path))
    else:
        for own_name, array in read_arrays(path).items():
            if (owner := _input_for(own_name, path, list(inputs))) is None:
                raise UsageError(f"{path}: {unknown_input(own_name or path.stem, list(inputs))}")
            yield owner, (array, str(path))


def _input_for(own_name: str, path: Path, names: Sequence[str]) -> str | None:
    """The input that an array is for: by its own name, or else by its file's.

    Names such as input_1.pb and NumPy's arr_1 count the inputs.
    """
    labels = [own_name] if own_name and path.suffix.lower() != ".pb" else [own_name, path.stem]
    if named := next((label for label in labels if label in names), None):
        return named
    if numbered := re.fullmatch(r"(?:input|arr)_(\d{1,6})", labels[-1]):
        position = int(numbered[1])
        return names[position] if position < len(names) else None
    return names[0] if len(names) == 1 and len(labels) == 2 else None


def _is_sequence_file(wanted: DeclaredValue, path: Path) -> bool:
    return isinstance(wanted.type, SequenceType) and path.suffix.lower() == ".pb"


def _one_value(wanted: DeclaredValue, text: str, options: InputOptions) -> tuple[Value, str]:
    """The value of NAME=`text`, which is a file or a literal, and where it came from."""
    path = Path(os.path.expanduser(text))
    if is_image(path) and not wanted.is_string:
        return read_image(path, wanted, options)
    if _is_sequence_file(wanted, path):
        return read_sequence(path), text
    if path.suffix.lower() not in ARRAY_SUFFIXES and (wanted.is_string or not os.path.isfile(path)):
        return _literal(wanted, text), text
    arrays = read_arrays(path)
    if wanted.name in arrays:
        return arrays[wanted.name], text
    if len(arrays) != 1:
        raise UsageError(f"{path} holds {listed(list(arrays))}, and no array named '{wanted.name}'.")
    (only,) = arrays.values()
    return only, text


def _literal(wanted: DeclaredValue, text: str) -> Array:
    if wanted.is_string and not text.startswith("["):
        return np.array(text, object)
    as_json = text if wanted.is_string else _as_json(text)
    try:
        array = np.array(json.loads(as_json, parse_int=float if wanted.holds_floats else int))
        if array.dtype.kind == "O":
            raise ValueError("it holds null, a mapping or a huge integer")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"'{text[:200]}' is neither a file nor a value such as 3, true or [[0.5, 1]].") from error
    return array


def _as_json(text: str) -> str:
    """Rewrites numbers as Python and NumPy write them, such as True, nan, .5, 1. and (1, 2), as JSON."""
    text = text.lower().replace("nan", "NaN")
    text = re.sub(r"inf(inity)?", "Infinity", text)
    text = text.replace("(", "[").replace(")", "]")
    text = re.sub(r"(?<![\d.])\.(?=\d)", "0.", text)  # .5
    text = re.sub(r"(?<=\d)\.(?!\d)", ".0", text)  # 1.
    if "," in text and "[" not in text:
        text = f"[{text}]"
    return re.sub(r",\s*]", "]", text)
