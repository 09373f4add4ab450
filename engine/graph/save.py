"""Writing files so that a failure leaves what was there before."""

import logging
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import NameScope
from onnxscope.engine.graph.summary import weight_arrays
from onnxscope.engine.graph.values import Array
from onnxscope.engine.records.errors import UsageError

# Protobuf stops at 2 GiB; the rest is room for the graph.
EMBEDDED_WEIGHT_LIMIT = 1800 * 2**20

_log = logging.getLogger("onnxscope")


class StagedFile:
    """A file, with any companions, written in a hidden folder and moved into place by `commit`."""

    def __init__(self, target: Path) -> None:
        self.target = target
        if target.is_dir():
            raise UsageError(f"cannot write {target}: it is a folder.")
        with _reporting(target):
            self._folder = tempfile.TemporaryDirectory(prefix=".onnxscope-", dir=target.absolute().parent)
        self.path = Path(self._folder.name) / target.name

    def commit(self) -> None:
        # The main file goes last, so that it never names data that has not arrived.
        for file in sorted(self.path.parent.iterdir(), key=lambda file: file == self.path):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
            file.replace(self.target.with_name(file.name))

    def __enter__(self) -> "StagedFile":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._folder.cleanup()
        if isinstance(error, OSError):
            with _reporting(self.target):
                raise error


@contextmanager
def _reporting(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror or error}.") from error


def save(model: ir.Model, staged: StagedFile) -> None:
    if sum(array.nbytes for array in weight_arrays(model)) <= EMBEDDED_WEIGHT_LIMIT:
        ir.save(model, staged.path, format="protobuf")
        return
    # An existing data file may belong to the model that is being read, or to the one being replaced.
    neighbours = NameScope(file.name for file in staged.target.absolute().parent.iterdir())
    data = neighbours.fresh(f"{staged.target.name}.data")
    ir.save(
        model, staged.path, format="protobuf", external_data=data, size_threshold_bytes=1024, convert_attributes=True
    )


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """As .npz. NumPy's own writer would take names such as "file" for its arguments, and would pickle strings."""
    with StagedFile(path) as staged:
        with zipfile.ZipFile(staged.path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, _storable(name, array), allow_pickle=False)
        staged.commit()


def _storable(name: str, array: Array) -> Array:
    if array.dtype.kind == "O":
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    wider = np.dtype(np.float32 if "float" in array.dtype.name else np.int8)
    _log.warning("The .npz format has no %s, so '%s' is saved as %s, which holds it exactly.", array.dtype, name, wider)
    return array.astype(wider)
