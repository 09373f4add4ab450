"""A profile as JSON, as CSV, and as a Chrome trace."""

import csv
import io
import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.text.profile import RUN_TITLES, describe_profile_device, event_title
from onnxscope.engine.text.wording import printable

FORMAT_VERSION = 1
_CSV_FIELDS = (
    "number", "name", "op", "nodes", "scope", "device", "clock", "variant", "time_ms", "p10_ms", "p90_ms",
    "flops", "bytes", "gflops", "gbps", "shapes", "fallback_reason",
)  # fmt: skip


def check_target(path: Path, source: Path | None = None) -> None:
    """So that a slip is found before the measuring, and never costs a model."""
    if path.suffix.lower() in (".onnx", ".data", ".npz", ".npy") or (source and path.resolve() == source.resolve()):
        raise UsageError(
            f"{path} is the source, or is named like a model or its data, which an export must not replace."
        )
    with StagedFile(path):
        pass


def write_text(path: Path, text: str) -> None:
    check_target(path)
    with StagedFile(path) as staged:
        staged.path.write_text(text, "utf-8", "backslashreplace", newline="")
        staged.commit()


def json_text(result: Mapping[str, Any]) -> str:
    return json.dumps(_finite({"format_version": FORMAT_VERSION, **result}), indent=2) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become null."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def profile_fields(profile: Profile, sweep: Sweep | None) -> dict[str, Any]:
    fields = asdict(profile)
    del fields["shaders"]
    model = {"sha256": fields.pop("model_sha256"), "inputs": fields.pop("inputs")}
    return {"model": model, **fields, "sweep": asdict(sweep) if sweep else None}


def csv_text(profile: Profile) -> str:
    def cell(value: object) -> object:
        text = " ".join(value) if isinstance(value, tuple) else value
        if not isinstance(text, str):
            return text
        # A spreadsheet would run these as formulas.
        return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + printable(text).replace("\n", "\\n")

    writer = csv.writer(output := io.StringIO())
    writer.writerow(_CSV_FIELDS)
    writer.writerows([cell(getattr(kernel, name)) for name in _CSV_FIELDS] for kernel in profile.kernels)
    return output.getvalue()


def trace_text(profile: Profile) -> str:
    """Each run is a process, with a thread for the host and one for the GPU."""
    runs, events = list(RUN_TITLES), list[dict[str, Any]]()
    for run, track in dict.fromkeys((each.run, each.track) for each in profile.events):
        place = {"ph": "M", "pid": runs.index(run) + 1, "tid": 10 * (runs.index(run) + 1) + (track == "gpu")}
        events.append({**place, "name": "process_name", "args": {"name": RUN_TITLES[run]}})
        events.append({**place, "name": "thread_name", "args": {"name": "GPU" if track == "gpu" else "Host"}})
    for each in profile.events:
        kernel, process = None if each.kernel is None else profile.kernels[each.kernel], runs.index(each.run) + 1
        # In whole nanoseconds, a little short, because Perfetto drops a slice that overlaps the one before.
        start, end = round(each.start_ms * 1e6), round((each.start_ms + each.duration_ms) * 1e6)
        details = ("op", "nodes", "variant", "shapes", "clock", "flops", "bytes", "fallback_reason")
        events.append(
            {
                "ph": "X",
                "name": kernel.name if kernel else event_title(each),
                "cat": each.phase,
                "pid": process,
                "tid": 10 * process + (each.track == "gpu"),
                "ts": start / 1000,
                "dur": max(end - start - 2, 0) / 1000,
                "args": {name: getattr(kernel, name) for name in details} if kernel else {},
            }
        )
    about = {"device": describe_profile_device(profile), "machine": profile.machine, "notes": " ".join(profile.notes)}
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms", "otherData": about})
