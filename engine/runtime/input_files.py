"""Reads the values that `--input` names. No file is ever unpickled."""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxscope.engine.graph.values import Array
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import TensorInfo

_FILE_SUFFIXES = (".npy", ".npz", ".pb")


def read_sources(sources: Sequence[str], inputs: Sequence[TensorInfo]) -> dict[str, tuple[Array, str]]:
    """By input name, each value with where it came from. Of two sources for one input, the later counts."""
    return {name: (array, origin) for source in sources for name, array, origin in _read(source, inputs)}


def read_arrays(path: Path) -> dict[str, Array]:
    """A file's arrays by name. One that has no name is listed under ""."""
    try:
        if path.suffix.lower() == ".pb":
            tensor = onnx.load_tensor_from_string(path.read_bytes())
            if onnx.external_data_helper.uses_external_data(tensor):
                raise ValueError("its data lies in another file")
            return {tensor.name: onnx.numpy_helper.to_array(tensor)}
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return {name: array for name in loaded.files if isinstance(array := loaded[name], np.ndarray)}
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, EOFError, DecodeError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is no such file, or it holds Python objects" if "pickle" in str(error) else str(error).rstrip(".")
        raise UsageError(f"{path} cannot be read as a .npy, .npz or ONNX .pb file: {cause}.") from error


def _read(source: str, inputs: Sequence[TensorInfo]) -> Iterator[tuple[str, Array, str]]:
    names = [each.name for each in inputs]
    # The longest match, because names may hold "=" too.
    named = max(
        (each for each in inputs if source.startswith(f"{each.name}=")), key=lambda e: len(e.name), default=None
    )
    if named is not None:
        text = source[len(named.name) + 1 :]
        yield named.name, _one_value(named, text), text
    elif os.path.isdir(path := Path(source).expanduser()):
        files = sorted(file for file in path.iterdir() if file.suffix.lower() in _FILE_SUFFIXES)
        if not (files := [file for file in files if not re.fullmatch(r"output_\d+", file.stem) or file.stem in names]):
            raise UsageError(f"{path} holds no .npy, .npz or .pb file.")
        for file in files:
            yield from _from_file(file, names)
    elif "=" in source and not os.path.exists(path):
        raise unknown_input(source.partition("=")[0], names)
    else:
        yield from _from_file(path, names)


def _from_file(path: Path, names: Sequence[str]) -> Iterator[tuple[str, Array, str]]:
    for name, array in read_arrays(path).items():
        numbered = re.fullmatch(r"(?:input|arr)_(\d+)", name or path.stem)
        if not name and (path.stem in names or len(names) == 1):
            name = path.stem if path.stem in names else names[0]
        elif name not in names and numbered and int(numbered[1]) < len(names):
            name = names[int(numbered[1])]
        if name not in names:
            raise UsageError(f"{path}: {unknown_input(name or path.stem, names)}")
        yield name, array, str(path)


def _one_value(wanted: TensorInfo, text: str) -> Array:
    path = Path(text).expanduser()
    if path.suffix.lower() in _FILE_SUFFIXES or os.path.isfile(path):
        arrays = read_arrays(path)
        if wanted.name not in arrays and len(arrays) != 1:
            raise UsageError(f"{path} holds {list(arrays)}, and no array named '{wanted.name}'.")
        return arrays[wanted.name] if wanted.name in arrays else next(iter(arrays.values()))
    if wanted.dtype == "string" and not text.startswith("["):
        return np.array(text, object)
    try:
        literal = (
            text
            if wanted.dtype == "string"
            else text.lower().replace("nan", "NaN").replace("infinity", "inf").replace("inf", "Infinity")
        )
        return np.array(json.loads(f"[{literal}]" if "," in text and "[" not in text else literal))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"'{text}' is neither a file nor a value such as 3, true or [[0.5, 1]].") from error


def unknown_input(name: str, names: Sequence[str]) -> UsageError:
    return UsageError(f"The model has no input '{name}'. Its inputs are: {', '.join(names) or 'none'}.")
