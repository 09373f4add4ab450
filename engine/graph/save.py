"""Writing models and arrays."""

import logging
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.forms import form_for
from onnxscope.engine.graph.identity import NameScope
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.graph.summary import weights_of
from onnxscope.engine.graph.values import Array, stored_bytes

# Protobuf stops at 2 GiB; the rest is room for the graph.
EMBEDDED_WEIGHT_LIMIT = 1800 * 2**20
# How many times larger a weight is in the text forms.
_TEXT_GROWTH = 6

_log = logging.getLogger("onnxscope")


def save(model: ir.Model, staged: StagedFile) -> None:
    """Writes the model in the form that the target's name implies, with large weights as external data."""
    form = form_for(staged.target)
    limit = EMBEDDED_WEIGHT_LIMIT if form == "protobuf" else EMBEDDED_WEIGHT_LIMIT // _TEXT_GROWTH
    if sum(map(stored_bytes, weights_of(model))) <= limit:
        ir.save(model, staged.path, format=form)
        return
    # An existing data file may belong to the model that is being read, or to the one being replaced.
    neighbours = NameScope(file.name for file in staged.target.absolute().parent.iterdir())
    data = neighbours.fresh(f"{staged.target.name}.data")
    ir.save(model, staged.path, format=form, external_data=data, size_threshold_bytes=1024, convert_attributes=True)


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes arrays as an .npz file.

    NumPy's own writer would take names such as "file" for its arguments, and would pickle strings.
    """
    with StagedFile(path) as staged:
        with zipfile.ZipFile(staged.path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, _storable(name, array), allow_pickle=False)
        staged.commit()


def _storable(name: str, array: Array) -> Array:
    """The array in a type that NumPy's files can hold without pickling."""
    if array.dtype.kind == "O":
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    wider = np.dtype(np.float32 if ir.DataType.from_numpy(array.dtype).is_floating_point() else np.int8)
    _log.warning("NumPy's files have no %s, so '%s' is saved as %s, which holds it exactly.", array.dtype, name, wider)
    return array.astype(wider)


def save_array(path: Path, name: str, array: Array) -> None:
    """Writes one array as an .npy file."""
    with StagedFile(path) as staged:
        with staged.path.open("wb") as file:
            np.lib.format.write_array(file, _storable(name, array), allow_pickle=False)
        staged.commit()
