"""Checks that the records of a capture fit one another, as those that the engine makes always do."""

import math

from onnxscope.engine.records.captures import Capture
from onnxscope.engine.records.generation import Generation
from onnxscope.engine.records.graph import GraphSnapshot
from onnxscope.engine.records.profile import FindingAction, Latency, Profile


def check_capture(capture: Capture) -> None:
    """Checks a capture that was read from a file, and raises ValueError with the first fault."""
    _require(bool(capture.steps) and capture.steps[0].graph is not None, "it has no graph")
    for step in capture.steps:
        if step.graph is not None:
            _check_graph(step.graph)
        for profile in step.profiles:
            _check_profile(profile)
        for generation in step.generations:
            _check_generation(generation)
        for gain in step.gains:
            _require(_are_positive(gain.before.latency_ms, gain.after.latency_ms), "a gain has no time")
        for sweep in step.sweeps:
            for point in sweep.points:
                _require(point.latency_ms is None or _is_sound(point.latency_ms), "a sweep has no time")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _are_positive(*values: float) -> bool:
    return all(0 < value < math.inf for value in values)


def _is_sound(latency: Latency) -> bool:
    return bool(latency.samples) and _are_positive(latency.median, latency.p10, latency.p90, *latency.samples)


def _check_graph(graph: GraphSnapshot) -> None:
    seen: set[str] = set()
    named = {*graph.inputs, *graph.outputs}
    for node in graph.nodes:
        _require(node.name not in seen, f"two nodes are named '{node.name}'")
        if node.parent is None:
            is_placed = not node.body
        else:
            body_names = [body.name for body in graph.bodies.get(node.parent, ())]
            is_placed = node.parent in seen and node.body in body_names
        _require(is_placed, f"'{node.name}' lies in no body")
        seen.add(node.name)
        named.update(node.inputs, node.outputs, node.captures)
    _require(seen.issuperset(graph.bodies), "a body belongs to no node")
    for bodies in graph.bodies.values():
        for body in bodies:
            named.update(body.inputs, body.outputs)
    _require(named - {""} <= graph.tensors.keys(), "a tensor is missing")
    _require(all(0 <= each.bytes < 2**60 for each in graph.tensors.values()), "a weight has an impossible size")


def _check_generation(generation: Generation) -> None:
    for profile in generation.phases.values():
        _check_profile(profile)
    count = len(generation.token_ids)
    _require(len(generation.token_texts) == count == len(generation.steps) + 1, "a generation's tokens do not match")
    _require((generation.decode is None) == (count == 1), "a generation's decoding does not match its tokens")
    times = (generation.cold_ttft_ms, *(step.time_ms for step in generation.steps))
    _require(_is_sound(generation.ttft) and _are_positive(*times), "a generation has no time")
    memory = generation.memory
    sizes = [memory.peak_bytes, memory.kv_cache_bytes, memory.reserved_cache_bytes, generation.max_tokens]
    sizes += [*generation.prompt_ids, *generation.token_ids]
    for step in generation.steps:
        sizes += [step.context, step.cache_bytes, abs(step.process_growth_bytes), step.device_bytes or 0]
    figures = (*sizes, generation.step_bytes, generation.other_parts_bytes, generation.transfer_bytes_per_token or 0)
    _require(all(0 <= each < 2**63 for each in figures), "a generation's figures are impossible")


def _check_profile(profile: Profile) -> None:
    count = len(profile.kernels)
    buffers = len(profile.memory.activation_buffers)
    _require(_is_sound(profile.latency_ms), "a profile has no latency")
    _require(count > 0 or not profile.memory.temporary_bytes, "temporaries belong to no kernel")
    for number, kernel in enumerate(profile.kernels):
        figures = (kernel.time_ms, kernel.p10_ms, kernel.p90_ms, kernel.flops, kernel.bytes, kernel.temporary_bytes)
        _require(
            kernel.number == number and all(0 <= each < 2**63 for each in figures), "a kernel's figures are impossible"
        )
        _require(0 <= kernel.weight_bytes < 2**63, "a kernel's weights have an impossible size")
        _require(0 <= (kernel.allocated_bytes or 0) < 2**63, "a kernel's memory has an impossible size")
        _require(kernel.pipeline is None or kernel.pipeline in profile.shaders, "a kernel has no shader")
    for finding in profile.findings:
        applies = finding.action in (FindingAction.APPLY, FindingAction.REWRITE)
        _require(not applies or bool(finding.remedy), "a finding applies no pass")
    for each in profile.allocations:
        placed = each.buffer is None or 0 <= each.buffer < buffers
        _require(placed and 0 <= each.first_kernel <= each.last_kernel < count, "a tensor lies outside the run")
    _require(all(0 <= each.before_kernel <= count for each in profile.transfers), "a transfer lies outside the run")
    for event in profile.events:
        timed = 0 <= event.start_ms < math.inf and 0 <= event.duration_ms < math.inf
        _require(timed and (event.kernel is None or 0 <= event.kernel < count), "an event lies outside the run")
    if profile.ceilings is not None:
        _require(_are_positive(profile.ceilings.gflops, profile.ceilings.gbps), "the peak compute or bandwidth is 0")
