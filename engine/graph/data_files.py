"""Files of external data: noticing that one has changed, and finding those that no model uses any more."""

import gc
import itertools
import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from onnxscope.engine.graph.file_system import folded, is_same_file
from onnxscope.engine.graph.files import reading
from onnxscope.engine.graph.forms import form_for, read_proto
from onnxscope.engine.graph.protos import tensors_in
from onnxscope.engine.graph.staging import is_mapped
from onnxscope.engine.records.errors import ModelError
from onnxscope.engine.records.graph import DataFile
from onnxscope.engine.text.wording import listed

# A binary model starts with the tag of its IR version.
_BINARY_START = b"\x08"

_log = logging.getLogger("onnxscope")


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
    taken = {folded(file.name) for file in target.absolute().parent.iterdir()}
    numbered = (f"{target.name}.data_{number}" for number in itertools.count(1))
    return next(name for name in itertools.chain([f"{target.name}.data"], numbered) if folded(name) not in taken)


def remove_replaced_data(target: Path, old_data: Iterable[Path]) -> None:
    """Removes the data files of the model that was at `target`, and warns of those that it leaves.

    Only a file beside the model, with a name as from `new_data_name`, can be taken for that model's alone.
    """
    own_name = re.compile(re.escape(folded(target.name)) + r"\.data(_\d+)?")
    folder = target.absolute().parent.resolve()
    others = []
    for file in sorted(old_data):
        if file.parent != folder or not own_name.fullmatch(folded(file.name)):
            others.append(os.path.relpath(file, folder) if file.is_relative_to(folder) else str(file))
        elif _is_open(file):
            _log.warning("%s no longer needs %s, which is kept because an open model uses it.", target, file.name)
        elif user := _neighbour_that_uses(file):
            _log.warning("%s no longer needs %s, which is kept because %s uses it.", target, file.name, user.name)
        else:
            try:
                file.unlink()
            except OSError as error:
                _log.warning("%s no longer needs %s, which cannot be removed: %s.", target, file.name, error.strerror)
    if others:
        _log.warning("%s no longer needs %s. Delete that if no other model uses it.", target, listed(others, 3))


def _is_open(data_file: Path) -> bool:
    gc.collect()  # A model that was dropped keeps its mapping until its cycles are collected.
    return is_mapped(data_file)


def _neighbour_that_uses(data_file: Path) -> Path | None:
    for neighbour in data_file.parent.iterdir():
        if any(is_same_file(data_file, used) for used in data_of(neighbour)):
            return neighbour
    return None


def data_of(path: Path) -> set[Path]:
    """The existing data files that a model refers to. There are none if the file is no model."""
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
    files = (os.path.realpath(path.parent / location) for location in locations if "\0" not in location)
    return {Path(file) for file in files if os.path.isfile(file)}
