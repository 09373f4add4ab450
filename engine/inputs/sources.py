"""Works out which input each `--input` is for, and reads its value."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.value_types import DeclaredValue, MapType, SequenceType
from onnxscope.engine.graph.values import Array, default_of, name_of
from onnxscope.engine.inputs.array_files import is_numpy_file, read_arrays, read_sequence
from onnxscope.engine.inputs.audio import read_audio, takes_audio
from onnxscope.engine.inputs.csv_files import Table
from onnxscope.engine.inputs.images import is_image, read_image, takes_images
from onnxscope.engine.inputs.json_files import json_value, read_json
from onnxscope.engine.inputs.language.spectrogram import features_for
from onnxscope.engine.inputs.maps import read_map
from onnxscope.engine.inputs.raw_files import read_raw
from onnxscope.engine.ops.program import Value
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import (
    ARRAY_SUFFIXES,
    AUDIO_SUFFIXES,
    INPUT_SUFFIXES,
    RAW_SUFFIXES,
    TEXT_SUFFIXES,
    InputOptions,
    main_files,
)
from onnxscope.engine.records.language import ENCODED_INPUTS
from onnxscope.engine.text.wording import listed

_log = logging.getLogger("onnxscope")

_Item = TypeVar("_Item")
_Given = tuple[Value, str]  # a value, and where it came from
_Found = tuple[str, _Given]  # with its input's name


def read_sources(options: InputOptions, model: ir.Model) -> dict[str, _Given]:
    """Reads each source, and returns the values by input name with where each came from.

    Of two sources for one input, the later counts.
    """
    reader = _SourceReader(model, options)
    given = dict(found for source in options.sources for found in reader.read(source))
    if options.mean or options.scale or options.channel_order != "rgb":
        for name in given:
            if takes_images(reader.inputs[name]) and name not in reader.fed_by_images:
                _log.warning("A mean, scale or channel order applies only to images, so '%s' is fed as it is.", name)
    return given


def is_array_file(origin: str) -> bool:
    return origin.lower().endswith(ARRAY_SUFFIXES)


def unknown_input(name: str, names: Sequence[str]) -> UsageError:
    return UsageError(f"The model has no input '{name}'. Its inputs are: {listed(names, 40) or 'none'}.")


class _SourceReader:
    """Reads sources for one model's inputs."""

    def __init__(self, model: ir.Model, options: InputOptions) -> None:
        self.inputs = {each.name: each for each in map(declared, model.graph.inputs)}
        self.fed_by_images: set[str] = set()
        self._options = options
        self._values = {name_of(value): value for value in model.graph.inputs}
        # An input that has a default value is fed only by name.
        self._required = [name_of(value) for value in model.graph.inputs if default_of(value) is None]
        rate = model.metadata_props.get("sample_rate", "")
        self._sample_rate = int(rate) if re.fullmatch(r"[0-9]{1,9}", rate) else None

    def read(self, source: str) -> Iterator[_Found]:
        """The values in one source: NAME=…, a folder or a file."""
        if "\0" in source:
            raise UsageError("An input cannot hold a NUL character.")
        path = Path(os.path.expanduser(source))
        # The longest match, because names may hold "=" too.
        named = [name for name in self.inputs if source.startswith(f"{name}=")]
        name = max(named, key=len, default="")
        if name:
            yield name, self._one_value(self.inputs[name], source[len(name) + 1 :])
        elif source and os.path.isdir(path):
            yield from self._from_folder(path)
        elif "=" in source and not os.path.exists(path):
            raise unknown_input(source.partition("=")[0], list(self.inputs))
        else:
            yield from self._from_file(path)

    def _from_folder(self, folder: Path) -> Iterator[_Found]:
        def is_input(file: Path) -> bool:
            is_other = file.name.startswith(".") or re.fullmatch(r"output_\d+", file.stem)
            return file.suffix.lower() in INPUT_SUFFIXES and (file.stem in self.inputs or not is_other)

        readable = sorted(filter(is_input, folder.glob("*")))
        if not readable:
            raise UsageError(f"{folder} holds no input file, which is one of: {', '.join(INPUT_SUFFIXES)}.")
        files = main_files(readable)
        # A file of another kind counts only if it is named after an input, and is no companion of a main file.
        stems = {file.stem for file in files}
        files += [file for file in readable if file.stem in self.inputs and file.stem not in stems]
        taken: dict[str, Path] = {}
        for file in files:
            for name, found in self._from_file(file):
                if taken.setdefault(name, file) != file:
                    raise UsageError(f"{folder}: both {taken[name].name} and {file.name} give '{name}'. Name one file.")
                yield name, found

    def _from_file(self, path: Path) -> Iterator[_Found]:
        suffix = _suffix_of(path)
        if suffix == ".json" and (name := self._input_for("", path)) and isinstance(self.inputs[name].type, MapType):
            yield name, self._one_value(self.inputs[name], str(path))
        elif is_image(path):
            yield self._for_its_input(path, "image", takes_images)
        elif suffix in AUDIO_SUFFIXES:
            yield self._for_its_input(path, "audio", takes_audio)
        elif suffix in RAW_SUFFIXES:
            yield self._for_its_input(path, "raw data", lambda _: True)
        elif suffix == ".json":
            for owner, content in self._by_input(read_json(path), path):
                yield owner, (json_value(path, content, self.inputs[owner], self._options), str(path))
        elif suffix in TEXT_SUFFIXES:
            yield from self._from_table(path)
        elif (name := self._input_for("", path)) and _is_sequence_file(self.inputs[name], path):
            yield name, (read_sequence(path), str(path))
        else:
            for owner, array in self._by_input(read_arrays(path), path):
                yield owner, (array, str(path))

    def _from_table(self, path: Path) -> Iterator[_Found]:
        table = Table(path, split_at_spaces=not any(each.is_string for each in self.inputs.values()))
        columns = table.columns_for(self.inputs.values())
        if len(columns) > 1 or (columns and len(self._required) > 1):
            table.warn_of_unused(columns.values())
            found = {wanted.name for wanted in columns}
            if missing := [name for name in self._required if name not in found]:
                _log.warning(
                    "%s has no column for %s. Any that no other source gives are generated.", path, listed(missing)
                )
            for wanted, at in columns.items():
                yield wanted.name, table.column(at, wanted, self._options)
            return
        name = self._input_for("", path)
        if name is None:
            raise UsageError(
                f"The first row of {path} names no input. Name them there, or say which one the table is for, as "
                f"NAME={path}. They are: {listed(list(self.inputs), 40)}."
            )
        yield name, table.value_for(self.inputs[name], self._options)

    def _for_its_input(self, path: Path, what: str, fits: Callable[[DeclaredValue], bool]) -> _Found:
        """Reads a file for the input that it is named after, or else for the only one that it fits."""
        takers = [name for name in self._required if fits(self.inputs[name])]
        name = path.stem if path.stem in self.inputs else None
        if name is None and len(takers) == 1:
            name = takers[0]
        name = name or self._input_for("", path)
        if name is None and what == "audio" and self.inputs.keys() & set(ENCODED_INPUTS):
            raise UsageError(
                f"{path} is audio, and this decoder takes an encoder's output. With the decoder in its model's folder, "
                "give the file to `generate` or `compare --same-tokens`, or a folder of such files to `quantize`."
            )
        if name is None:
            raise UsageError(
                f"Say which input the {what} is for, as NAME={path}. They are: {listed(list(self.inputs))}."
            )
        return name, self._one_file(self.inputs[name], path)

    def _by_input(self, values: Mapping[str, _Item], path: Path) -> Iterator[tuple[str, _Item]]:
        for own_name, value in values.items():
            if (owner := self._input_for(own_name, path)) is None:
                raise UsageError(f"{path}: {unknown_input(own_name or path.stem, list(self.inputs))}")
            yield owner, value

    def _input_for(self, own_name: str, path: Path) -> str | None:
        """The input that a value is for: by its own name, or else by its file's.

        Names such as input_1.pb and NumPy's arr_1 count the inputs.
        """
        labels = [own_name] if own_name and path.suffix.lower() != ".pb" else [own_name, path.stem]
        if named := next((label for label in labels if label in self.inputs), None):
            return named
        if numbered := re.fullmatch(r"(?:input|arr)_(\d{1,6})", labels[-1]):
            position = int(numbered[1])
            return self._required[position] if position < len(self._required) else None
        return self._required[0] if len(self._required) == 1 and len(labels) == 2 else None

    def _one_value(self, wanted: DeclaredValue, text: str) -> _Given:
        """The value of NAME=`text`, which is a file or a literal."""
        if isinstance(wanted.type, MapType):
            return read_map(wanted.name, wanted.type, text), text
        path = Path(os.path.expanduser(text))
        suffix = path.suffix.lower()
        if wanted.is_string:
            is_file = suffix in ARRAY_SUFFIXES or (suffix in TEXT_SUFFIXES and os.path.isfile(path))
        else:
            is_file = suffix in INPUT_SUFFIXES or os.path.isfile(path)
        return self._one_file(wanted, path) if is_file else (_literal(wanted, text), text)

    def _one_file(self, wanted: DeclaredValue, path: Path) -> _Given:
        """The value that a file has for this input."""
        options = self._options
        suffix = _suffix_of(path)
        if is_image(path):
            self.fed_by_images.add(wanted.name)
            return read_image(path, wanted, options)
        if suffix in AUDIO_SUFFIXES:
            if (features := features_for(self._values[wanted.name], path)) is not None:
                return features, f"{path}, as a log-mel spectrogram"
            return read_audio(path, wanted, options, self._sample_rate)
        if suffix in RAW_SUFFIXES:
            return read_raw(path, wanted, options)
        if suffix == ".json":
            return json_value(path, _pick(read_json(path), wanted, path), wanted, options), str(path)
        if suffix in TEXT_SUFFIXES:
            return Table(path, split_at_spaces=not wanted.is_string).value_for(wanted, options)
        if _is_sequence_file(wanted, path):
            return read_sequence(path), str(path)
        return _pick(read_arrays(path), wanted, path), str(path)


def _suffix_of(path: Path) -> str:
    """The suffix that says how to read a file. One of NumPy's may be called .bin."""
    suffix = path.suffix.lower()
    return ".npy" if suffix in RAW_SUFFIXES and is_numpy_file(path) else suffix


def _is_sequence_file(wanted: DeclaredValue, path: Path) -> bool:
    return isinstance(wanted.type, SequenceType) and path.suffix.lower() == ".pb"


def _pick(values: Mapping[str, _Item], wanted: DeclaredValue, path: Path) -> _Item:
    """Of a file's values, the one with the input's name, or else the only one."""
    if wanted.name in values:
        return values[wanted.name]
    if len(values) != 1:
        raise UsageError(f"{path} holds {listed(list(values))}, and no array named '{wanted.name}'.")
    (only,) = values.values()
    return only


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
