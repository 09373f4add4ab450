"""Writes the fewest nodes that fail as a bug report: a model, its inputs, the right outputs and a script."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.graph.file_system import is_same_file
from onnxscope.engine.graph.save import commit_model, save, save_arrays
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.graph.values import Array, name_of
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.text.faults import describe_evidence
from onnxscope.engine.text.wording import listed
from onnxscope.engine.verify.cut import type_of
from onnxscope.engine.verify.faults.search import ReproducedFault
from onnxscope.engine.verify.faults.trials import MASKED_BELOW
from onnxscope.engine.verify.metrics import named_arrays

MODEL = "model.onnx"
INPUTS = "inputs.npz"
EXPECTED = "expected.npz"
SCRIPT = "reproduce.py"
# The script's settings, with a hash of each other file, by which a later reduction knows the files as its own.
CASE = "case.json"
_FILES = (MODEL, INPUTS, EXPECTED, SCRIPT, CASE)


def require_usable_folder(folder: Path, source: Path) -> None:
    """Refuses a folder in which writing would replace anything but an earlier reduction that is as it was written."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"cannot write into {folder}: it is not a folder.")
    if is_same_file(folder / MODEL, source):
        raise UsageError(f"The reduced model would replace {source}. Choose another folder.")
    hashes = _earlier_hashes(folder / CASE)
    present = [name for name in _FILES if os.path.lexists(folder / name)]
    if hashes is None:
        foreign = present
    else:
        foreign = [name for name in present if name != CASE and not _has_hash(folder / name, hashes.get(name))]
    if foreign:
        raise UsageError(f"{folder} has files of your own that would be replaced: {listed(foreign)}. Choose another.")


def write_reduction(reproduced: ReproducedFault, backend: Backend, reference: str, folder: Path) -> tuple[str, ...]:
    """Writes the files into a usable folder, and returns their names. `reference` describes what gave the outputs."""
    trial = reproduced.trial
    part = trial.part
    assert part is not None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write into {folder}: {error.strerror}.") from error
    with StagedFile(folder / MODEL) as staged:
        save(_annotated(part.model, trial.expected), staged)
        data_file = commit_model(staged)
    save_arrays(folder / INPUTS, named_arrays(part.program.inputs, list(part.arguments)))
    save_arrays(folder / EXPECTED, trial.expected)
    written = [MODEL, INPUTS, EXPECTED]
    reproducer = backend.reproducer
    if reproducer is not None:
        _write(folder / SCRIPT, reproducer.script.read_bytes())
        written.append(SCRIPT)
    fault = reproduced.fault
    case = {
        "runtime": backend.description,
        "versions": dict(backend.versions),
        "reference": reference,
        "fault": {**asdict(fault), "error": fault.error if math.isfinite(fault.error) else None},
        "evidence": describe_evidence(fault),
        "masked_below": MASKED_BELOW,
        "settings": dict(reproducer.settings) if reproducer else {},
        "sha256": {name: _sha256(folder / name) for name in written},
    }
    _write(folder / CASE, (json.dumps(case, indent=2) + "\n").encode())
    return (*written, *([data_file.name] if data_file else []), CASE)


def _annotated(part: ir.Model, outputs: Mapping[str, Array]) -> ir.Model:
    """A copy whose outputs have the types and ranks that ONNX's checker asks for."""
    model = with_definitions(part)
    for value in model.graph.outputs:
        name = name_of(value)
        if name in outputs and f"{name}.keys" not in outputs:
            value.type = type_of(outputs[name])
            value.shape = ir.Shape([None] * np.ndim(outputs[name]))
        elif value.type is None and f"{name}.0" in outputs:
            value.type = ir.SequenceType(type_of(outputs[f"{name}.0"]))
    return model


def _write(path: Path, content: bytes) -> None:
    with StagedFile(path) as staged:
        staged.path.write_bytes(content)
        staged.commit()


def _earlier_hashes(path: Path) -> dict[str, object] | None:
    """The hashes in an earlier reduction's case file. None if the file is missing, or is something else."""
    try:
        case = json.loads(path.read_bytes()) if path.is_file() else None
    except (OSError, ValueError, RecursionError):
        return None
    if isinstance(case, dict) and "fault" in case and isinstance(case.get("sha256"), dict):
        return dict(case["sha256"])
    return None


def _has_hash(path: Path, wanted: object) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and _sha256(path) == wanted


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
