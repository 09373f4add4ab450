"""The JSON that each command prints. Fields may be added in later releases, but never removed or renamed."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.comparisons import Comparison, Gate
from onnxscope.engine.records.doctor import DoctorReport, Section
from onnxscope.engine.records.generation import Generation
from onnxscope.engine.records.profile import PlacementReport, Profile, Sweep
from onnxscope.engine.records.quantization import Candidate, Quantization
from onnxscope.engine.records.reduction import Reduction
from onnxscope.engine.records.requirements import Accuracy
from onnxscope.engine.records.steps import ExportReport, StepInfo, Target, Verification
from onnxscope.engine.records.summaries import ModelSummary, RunSummary

FORMAT_VERSION = 1

Fields = dict[str, Any]


def json_text(fields: Mapping[str, Any]) -> str:
    return json.dumps(_finite({"format_version": FORMAT_VERSION, **fields}), indent=2) + "\n"


def _finite(value: Any) -> Any:
    """Replaces infinity and NaN with null, since JSON has neither."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def info_fields(summary: ModelSummary, report: PlacementReport | None = None) -> Fields:
    fields = asdict(summary.model)
    for side in ("inputs", "outputs"):
        fields[side] = [{key: tensor[key] for key in ("name", "dtype", "shape")} for tensor in fields[side]]
    fields["run_inputs"] = [asdict(each) for each in summary.inputs]
    estimate = asdict(summary.estimate) if summary.estimate else {}
    for key in ("adapter", "flops", "fallbacks", "unsupported", "unsized_nodes", "assumed_branches"):
        fields[key] = estimate.get(key)
    fields["flops_partial"] = summary.estimate.flops_partial if summary.estimate else None
    fields["note"] = summary.note or None
    fields["runtime"] = report.runtime if report else None
    fields["placement"] = [asdict(each) for each in report.partitions] if report else []
    fields["findings"] = [asdict(each) for each in report.findings] if report else []
    return fields


def run_fields(summary: RunSummary, path: Path | None) -> Fields:
    return {**asdict(summary), "path": str(path) if path else None}


def export_fields(report: ExportReport, target: Target) -> Fields:
    return {
        "path": report.path,
        "data_file": report.data_file,
        "written": report.written,
        "target": target,
        "left_out": report.left_out,
        "folder_note": report.folder_note,
        "size_bytes": report.size_bytes,
        "source_size_bytes": report.source_size_bytes,
        **_verdict_fields(report.verification),
        "passes": [_step_fields(step) for step in report.steps],
    }


def quantize_fields(result: Quantization | None, report: ExportReport | None, path: Path) -> Fields:
    """An export's fields, with the search's under `search`. That is null if a recipe took the search's place."""
    unwritten = ExportReport(str(path), False, (), (), Verification("failed", bool(result and result.generated_inputs)))
    search = None
    if result is not None:
        search = asdict(replace(result, candidates=(), histograms={}))
        del search["histograms"]
        search["candidates"] = list(map(_candidate_fields, result.candidates))
    return {**export_fields(report or unwritten, "standard"), "search": search}


def _candidate_fields(candidate: Candidate) -> Fields:
    fields = asdict(replace(candidate, steps=(), ranges={}))
    del fields["ranges"]
    steps = [{"name": step.name, "options": step.options} for step in candidate.steps]
    return fields | {
        "steps": steps,
        "accuracy": list(map(accuracy_fields, candidate.accuracy)),
        "held_out": list(map(accuracy_fields, candidate.held_out)),
        "passed": candidate.passed,
    }


def _step_fields(step: StepInfo) -> Fields:
    fields = asdict(step)
    del fields["verification"]
    return fields | _verdict_fields(step.verification)


def _verdict_fields(verification: Verification | None) -> Fields:
    keys = (
        "verdict",
        "error",
        "generated_inputs",
        "note",
        "faulty_rewrite",
        "judges",
        "cases",
        "never_ran",
        "reference_step",
        "accuracy",
    )
    if verification is None:
        fields = verify_fields(Verification("unverified", False, note="verification was off"))
        fields["generated_inputs"] = None
    else:
        fields = verify_fields(verification)
    return {key: fields[key] for key in keys}


def verify_fields(result: Verification | Diagnosis) -> Fields:
    return {**asdict(result), "error": result.error, "accuracy": list(map(accuracy_fields, result.accuracy))}


def accuracy_fields(accuracy: Accuracy) -> Fields:
    fields = asdict(accuracy)
    fields["parts"] = list(map(accuracy_fields, accuracy.parts))
    requirement = fields.pop("requirement")
    return {"metric": requirement["metric"], "required": requirement["value"], "passed": accuracy.passed, **fields}


def reduce_fields(reduction: Reduction) -> Fields:
    fields = asdict(reduction)
    del fields["verification"]
    nodes = reduction.fault.nodes if reduction.fault else ()
    return {"written": reduction.written, "nodes": nodes, **fields, **_verdict_fields(reduction.verification)}


def profile_fields(profile: Profile, sweep: Sweep | None) -> Fields:
    fields = asdict(profile)
    del fields["shaders"]
    model = {"sha256": fields.pop("model_sha256"), "inputs": fields.pop("inputs")}
    return {"model": model, **fields, "sweep": asdict(sweep) if sweep else None}


def generation_fields(generation: Generation) -> Fields:
    """Each phase has the fields of a profile. Without a second token, `decode` has no time and no kernels."""
    prefill = profile_fields(generation.prefill, None)
    decode = profile_fields(generation.decode, None) if generation.decode else {"kernels": []}
    return {
        **{key: prefill[key] for key in ("backend", "adapter", "runtime", "passes", "versions")},
        "prompt": generation.prompt,
        "prompt_ids": generation.prompt_ids,
        "token_ids": generation.token_ids,
        "text": generation.text,
        "reached_end": generation.reached_end,
        "ttft_ms": generation.ttft_ms,
        "cold_ttft_ms": generation.cold_ttft_ms,
        "tokens_per_second": generation.tokens_per_second,
        "encoder": profile_fields(generation.encoder, None) if generation.encoder else None,
        "prefill": prefill,
        "decode": {
            "step_ms": generation.step_ms,
            "plans_created": generation.plans_created,
            "transfer_bytes_per_token": generation.transfer_bytes_per_token,
            "step_bytes": generation.step_bytes,
            "steps": [asdict(each) for each in generation.steps],
            **decode,
        },
        "memory": asdict(generation.memory),
        "notes": generation.notes,
    }


def comparison_fields(comparison: Comparison, gate: Gate) -> Fields:
    return {
        "verdict": gate.verdict,
        "regression": comparison.latency_ms.verdict == "more",
        **asdict(comparison),
        "accuracy": list(map(accuracy_fields, comparison.accuracy)),
        "checks": [asdict(each) for each in gate.checks],
    }


def doctor_fields(report: DoctorReport) -> dict[str, Any]:
    def section_fields(section: Section) -> dict[str, Any]:
        return {**asdict(section), "verdict": section.verdict}

    return {
        "verdict": report.verdict,
        "machine": report.machine,
        "versions": dict(report.versions),
        "adapters": [section_fields(each) for each in report.adapters],
        "runtimes": [section_fields(each) for each in report.runtimes],
    }
