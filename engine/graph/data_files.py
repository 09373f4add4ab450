"""Files of external data: noticing that one has changed, and finding those that no model uses any more."""

import gc
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from onnxscope.engine.graph.files import reading
from onnxscope.engine.graph.forms import form_for, read_proto
from onnxscope.engine.graph.identity import NameScope
from onnxscope.engine.graph.protos import tensors_in
from onnxscope.engine.graph.staging import is_mapped
from onnxscope.engine.records.errors import ModelError
from onnxscope.engine.records.graph import DataFile

# A binary model starts with the tag of its IR version.
_BINARY_START = b"\x08"


def stamp(path: Path) -> DataFile:
    """The file's present size and time."""
    status = path.stat()
    return DataFile(str(path), status.st_size, status.st_mtime_ns)


def require_unchanged(data_files: Iterable[DataFile]) -> None:
    """Raises if a file has another size or time than it had. Nothing is read, as a shortened mapping would crash."""
    for before in data_files:
        now = None
        with suppress(OSError):
            now = stamp(Path(before.path))
        if now != before:
            what = "has changed" if now else "has been removed"
            raise ModelError(f"The external data {before.path} {what} since the model was opened. Open it again.")


def new_data_name(target: Path) -> str:
    """A name for an export's data that no file has, so that the export it replaces stays whole until the end."""
    neighbours = NameScope(file.name for file in target.absolute().parent.iterdir())
    return neighbours.fresh(f"{target.name}.data")


def exported_data(target: Path) -> set[Path]:
    """The data files of the model at `target` that have a name from `new_data_name`."""
    pattern = re.escape(target.name) + r"\.data(_\d+)?"
    beside = (file for file in target.absolute().parent.iterdir() if re.fullmatch(pattern, file.name))
    named_so = {file.resolve() for file in beside if not file.is_symlink()}
    return named_so & _data_of(target) if named_so else set()


def is_in_use(data_file: Path) -> bool:
    """Whether a model that is open in this process, or any model in the same folder, has weights in the file."""
    gc.collect()  # A model that was dropped keeps its mapping until its cycles are collected.
    return is_mapped(data_file) or any(data_file in _data_of(file) for file in data_file.parent.iterdir())


def _data_of(path: Path) -> set[Path]:
    """The data files that a model refers to. There are none if the file is no model."""
    try:
        with reading(path, ModelError) as file:
            named_as_model = ".onnx" in path.name.lower() or form_for(path) != "protobuf"
            if not named_as_model and file.read(1) != _BINARY_START:
                return set()
            proto = read_proto(file, path, None)
    except ModelError:
        return set()
    entries = (entry for tensor in tensors_in(proto) for entry in tensor.external_data)
    locations = {str(entry.value).replace("\\", "/") for entry in entries if entry.key == "location"}
    return {Path(os.path.realpath(path.parent / location)) for location in locations if "\0" not in location}
