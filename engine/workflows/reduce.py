"""Shrinks a model that a backend gets wrong to the fewest nodes that still fail."""

from dataclasses import replace
from pathlib import Path

from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.faults import Reference
from onnxscope.engine.records.measuring import REDUCTION_SECONDS
from onnxscope.engine.records.reduction import Reduction
from onnxscope.engine.verify.faults.reduction import SCRIPT, require_usable_folder, write_reduction
from onnxscope.engine.workflows.faults import check_backend
from onnxscope.engine.workflows.run import backend_for
from onnxscope.engine.workflows.workspace import StepContext, workflow


@workflow
def reduce_step(
    context: StepContext,
    folder: Path,
    options: RunOptions,
    reference: Reference = "numpy",
    tolerance: float | None = None,
    seconds: float = REDUCTION_SECONDS,
) -> Reduction:
    """Writes the nodes of the backend's worst fault into the folder. A step that does not fail writes nothing."""
    source = Path(context.workspace.info.path)
    require_usable_folder(folder, source)
    backend = backend_for(options)
    check = check_backend(context, backend, options, reference, tolerance, seconds, max_faults=1)
    result = Reduction(check.verification, str(folder), context.step.info.nodes_after)
    if check.verification.verdict != "failed" or not check.reproduced_faults:
        return result
    context.progress(f"Writing {folder}")
    require_usable_folder(folder, source)  # The search may have taken minutes.
    reproduced = check.reproduced_faults[0]
    files = write_reduction(reproduced, backend, check.verification.reference_runtime, folder)
    return replace(result, fault=reproduced.fault, files=files, script=SCRIPT if SCRIPT in files else None)
