"""Reads and writes .oxs files: a zip that holds one versioned JSON document."""

import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from onnxscope.engine.backends.onnxruntime.kernel_names import kind_of_kernel
from onnxscope.engine.graph.files import reading
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.limits import CAPTURE_SIZE
from onnxscope.engine.ops.operators import find_operator
from onnxscope.engine.profile.reports.consistency import check_capture
from onnxscope.engine.records.captures import Capture, CapturedStep, NamedProfile, check_capture_name, profiled_step
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.generation import Generation
from onnxscope.engine.records.graph import NodeInfo, TensorInfo
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.text.profile import describe_profile_device
from onnxscope.engine.text.shapes import format_constant

FORMAT_VERSION = 1
_MAX_DIGITS = 100
_MEMBER = "capture.json"


def read_named_profile(path: Path, *, with_step: bool = False) -> NamedProfile:
    """A capture's latest profile, for a report or a comparison. `with_step` adds its graph and the steps to it.

    In a capture that has only generations, it is that of the latest one's decode step.
    """
    capture = read_capture(path)
    generation = capture.latest_generation
    profile = capture.latest_profile or (generation.main_profile if generation else None)
    if profile is None:
        raise UsageError(f"{path} holds no profile.")
    name = Path(capture.model.path).name
    step = None
    if with_step:
        holds = [each.profiles if capture.latest_profile else each.generations for each in capture.steps]
        last = max(number for number, records in enumerate(holds) if records)
        step = profiled_step(capture.steps[: last + 1], describe_profile_device(profile))
    return NamedProfile(name, profile, capture.model.size_bytes, capture.latest_sweep, step, generation)


def read_generation(path: Path) -> Generation:
    """A capture's latest generation."""
    generation = read_capture(path).latest_generation
    if generation is None:
        raise UsageError(f"{path} holds no generation.")
    return generation


def write_capture(capture: Capture, path: Path) -> None:
    """Writes a capture, without its weights' previews or the model's folder."""
    check_capture_name(path)
    steps = tuple(map(_without_weights, capture.steps))
    model = replace(capture.model, path=Path(capture.model.path).name)
    content = msgspec.to_builtins(replace(capture, model=model, steps=steps), str_keys=True)
    for step in content["steps"]:
        step["info"] = _infinities_as_text(step["info"])
    with StagedFile(path) as staged:
        with zipfile.ZipFile(staged.path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(_MEMBER, json.dumps({"format_version": FORMAT_VERSION, **content}, allow_nan=False))
        staged.commit()


def read_capture(path: Path) -> Capture:
    """Reads a capture, and checks that its records fit one another."""
    try:
        content = json.loads(_unpacked(path), parse_int=_parse_integer)
        version = content["format_version"]
        if version != FORMAT_VERSION:
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise UsageError(
                    f"{path}: this capture has format {version}, from a newer onnxscope. Upgrade to open it."
                )
            raise ValueError("its format version is unknown")
        capture = msgspec.convert(content, Capture, strict=False, str_keys=True)
        check_capture(capture)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{path}: this is not a capture, or it is damaged ({str(error)[:200]}).") from error
    return replace(capture, steps=tuple(map(_with_kinds, capture.steps)))


def _parse_integer(digits: str) -> int:
    """Refuses an integer that is too large to compute with as a float."""
    if len(digits) > _MAX_DIGITS:
        raise ValueError(f"it holds an integer of over {_MAX_DIGITS} digits")
    return int(digits)


def _with_kinds(step: CapturedStep) -> CapturedStep:
    """Gives nodes and kernels their operators' kinds, which a capture need not hold."""
    graph = step.graph
    if graph is not None:
        nodes = (replace(node, kind=find_operator(node.op, node.domain).kind) for node in graph.nodes)
        graph = replace(graph, nodes=tuple(nodes))
    generations = (
        replace(
            each,
            prefill=_with_kernel_kinds(each.prefill),
            decode=each.decode and _with_kernel_kinds(each.decode),
            encoder=each.encoder and _with_kernel_kinds(each.encoder),
        )
        for each in step.generations
    )
    profiles = tuple(map(_with_kernel_kinds, step.profiles))
    return replace(step, graph=graph, profiles=profiles, generations=tuple(generations))


def _with_kernel_kinds(profile: Profile) -> Profile:
    return replace(profile, kernels=tuple(replace(each, kind=kind_of_kernel(each.op)) for each in profile.kernels))


def _unpacked(path: Path) -> bytes:
    with reading(path) as stored, zipfile.ZipFile(stored) as archive:
        member = archive.getinfo(_MEMBER)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is compressed in an unknown way")
        CAPTURE_SIZE.check(member.file_size, f"{path}: it unpacks to")
        with archive.open(member) as file:
            return file.read(member.file_size + 1)


def _without_weights(step: CapturedStep) -> CapturedStep:
    """Drops learned values from the tensors' previews and the nodes' labels."""
    if step.graph is None:
        return step
    tensors = dict(step.graph.tensors)
    for name, tensor in step.graph.tensors.items():
        if tensor.preview and not _describes_the_graph(tensor):
            tensors[name] = replace(tensor, preview="")
    nodes = tuple(_without_values(node, step.graph.tensors, tensors) for node in step.graph.nodes)
    return replace(step, graph=replace(step.graph, nodes=nodes, tensors=tensors))


def _without_values(node: NodeInfo, live: Mapping[str, TensorInfo], stored: Mapping[str, TensorInfo]) -> NodeInfo:
    """The node with shapes in place of the learned values that its label shows."""
    label = node.essentials
    for name in node.inputs:
        if name in live and live[name] is not stored[name]:
            # A label that was cut short may end inside the values.
            label = "" if "…" in label else label.replace(format_constant(live[name]), format_constant(stored[name]))
    return node if label == node.essentials else replace(node, essentials=label)


def _describes_the_graph(tensor: TensorInfo) -> bool:
    """Whether a constant is a scalar or a list of integers, such as an epsilon or a shape."""
    size = math.prod(dim for dim in tensor.shape or () if isinstance(dim, int))
    return size == 1 or tensor.dtype in ("int64", "int32", "bool")


def _infinities_as_text(value: Any) -> Any:
    """Writes numbers that are not finite as text. An error can be infinite, for which JSON has no number."""
    if isinstance(value, dict):
        return {key: _infinities_as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_infinities_as_text(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
