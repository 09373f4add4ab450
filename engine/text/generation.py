"""Describes a language model's folder, its cache's inputs and a generation."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from onnxscope.engine.records.generation import Generation, GenerationPhase
from onnxscope.engine.records.graph import OutputSummary, TensorInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.language import FolderPart, ModelFolder, PartRole, is_cache
from onnxscope.engine.text.profile import MEMORY_METHODS, describe_latency, describe_profile_device
from onnxscope.engine.text.wording import counted, format_bytes, format_ms, printable

_Tensor = TypeVar("_Tensor", TensorInfo, InputInfo, OutputSummary)

ROLE_TITLES = {
    PartRole.DECODER: "decoder",
    PartRole.FIRST_STEP: "decoder, first step",
    PartRole.LATER_STEPS: "decoder, later steps",
    PartRole.ENCODER: "encoder",
    PartRole.OTHER: "other",
}
PHASE_TITLES = {
    GenerationPhase.ENCODER: "Encoder",
    GenerationPhase.PREFILL: "Prefill",
    GenerationPhase.DECODE: "Decode step",
}
PART_COLUMNS = ("Part", "Role", "Precision", "Size")
ONE_SHAPE_NOTE = (
    "This model has a KV cache, and one run at one shape is not decoding. "
    "`onnxscope generate`, or Generate in the window, measures the time to the first token and tokens per second."
)


def with_cache_grouped(tensors: Sequence[_Tensor]) -> list[_Tensor]:
    """The inputs or outputs, with one entry in place of all those of a cache that have the same type and shape."""
    return [shown for shown, _ in cache_groups(tensors)]


def cache_groups(tensors: Sequence[_Tensor]) -> list[tuple[_Tensor, list[_Tensor]]]:
    """The entries of `with_cache_grouped`, each with the tensors that it stands for."""
    groups: dict[object, list[_Tensor]] = {}
    for place, tensor in enumerate(tensors):
        groups.setdefault(_cache_group(tensor) if is_cache(tensor.name, tensor.shape) else place, []).append(tensor)
    return [
        (replace(group[0], name=name_cache_group([each.name for each in group])), group) for group in groups.values()
    ]


def merged_summary(name: str, outputs: Sequence[OutputSummary]) -> OutputSummary:
    """The statistics of several outputs of one type and shape, taken together."""
    if len(outputs) == 1:
        return outputs[0]
    size = math.prod(outputs[0].shape)
    non_finite = sum(each.non_finite for each in outputs)
    sums = [each.mean * (size - each.non_finite) for each in outputs if each.mean is not None]
    return replace(
        outputs[0],
        name=name,
        minimum=min((each.minimum for each in outputs if each.minimum is not None), default=None),
        maximum=max((each.maximum for each in outputs if each.maximum is not None), default=None),
        mean=sum(sums) / (size * len(outputs) - non_finite) if sums else None,
        non_finite=non_finite,
    )


def _cache_group(tensor: TensorInfo | InputInfo | OutputSummary) -> object:
    source = tensor.source if isinstance(tensor, InputInfo) else ""
    return tensor.name.startswith("past"), tensor.dtype, tensor.shape, source


def name_cache_group(names: Sequence[str]) -> str:
    """A name such as "past_key_values.*.* (60 cache tensors)". One tensor keeps its own."""
    if len(names) == 1:
        return names[0]
    words = zip(*(re.split(r"([._])", name) for name in names), strict=False)
    pattern = "".join(each[0] if len(set(each)) == 1 else "*" for each in words)
    return f"{pattern} ({len(names):,} cache tensors)"


def folder_facts(folder: ModelFolder) -> list[tuple[str, str]]:
    """What is known of a language model beyond its graph, each with its label."""
    about = [folder.architecture, folder.weight_type and f"{folder.weight_type} weights"]
    if folder.context_length:
        about.append(f"a context of {folder.context_length:,} tokens")
    about.append(f"in {folder.exporter}'s layout" if folder.exporter else "without a configuration")
    text = "no tokenizer"
    if folder.has_tokenizer:
        text = "a tokenizer and a chat template" if folder.has_chat_template else "a tokenizer, and no chat template"
    return [("Language model", ", ".join(filter(None, about))), ("For text", text)]


def part_cells(part: FolderPart) -> tuple[str, ...]:
    """A part's row under PART_COLUMNS."""
    return part.file, ROLE_TITLES[part.role], part.precision or "default", format_bytes(part.size_bytes)


def without_controls(text: str) -> str:
    """Escapes a generated text's control characters other than newlines and tabs. Emoji keep their joiners."""
    return "".join(printable(each) if unicodedata.category(each) == "Cc" and each != "\t" else each for each in text)


def format_tokens_per_second(rate: float) -> str:
    return f"{rate:,.0f} tokens/s" if rate >= 100 else f"{rate:.3g} tokens/s"


def generation_headline(generation: Generation) -> str:
    """The main figures on one line."""
    parts = [f"First token {format_ms(generation.ttft_ms)}"]
    if generation.tokens_per_second:
        parts.append(format_tokens_per_second(generation.tokens_per_second))
    parts += [
        f"KV cache {format_bytes(generation.memory.kv_cache_bytes)}",
        f"Peak memory {format_bytes(generation.memory.peak_bytes)}",
        f"{counted(len(generation.token_ids), 'new token')} after {len(generation.prompt_ids):,}",
    ]
    return "   ·   ".join(parts)


def generation_facts(generation: Generation) -> list[tuple[str, str]]:
    """The headline figures, each with its label."""
    prefill = generation.prefill
    ending = "the end token" if generation.reached_end else "the limit"
    made_up = " made up" if generation.ignores_end else ""
    runs = counted(len(generation.ttft.samples), "warm run")
    first_token = f"{format_ms(generation.ttft_ms)} in {runs}"
    if generation.encoder:
        first_token += f", with {format_ms(generation.encoder.latency_ms.median)} for the encoder"
    conditions = [
        ("Backend", describe_profile_device(prefill)),
        ("Passes", ", ".join(prefill.passes) or "none"),
        (
            "Tokens",
            f"{len(generation.prompt_ids):,}{made_up} in the prompt, {len(generation.token_ids):,} new, up to {ending}",
        ),
    ]
    cold = f"cold, with planning and compilation, {format_ms(generation.cold_ttft_ms)}"
    facts = [("First token", f"{first_token}; {cold}")]
    if generation.decode and generation.tokens_per_second:
        step = describe_latency(generation.decode.latency_ms, generation.decode.latency_clock)
        facts.append(("Decoding", f"{format_tokens_per_second(generation.tokens_per_second)}; a step takes {step}"))
    if bandwidth := describe_bandwidth(generation):
        facts.append(("Bandwidth", bandwidth))
    if generation.plans_created is not None and generation.transfer_bytes_per_token is not None:
        moved = f"{format_bytes(generation.transfer_bytes_per_token)} a token between host and device"
        facts.append(("Overhead", f"{counted(generation.plans_created, 'plan')} made while decoding; {moved}"))
    memory = generation.memory
    cache = format_bytes(memory.kv_cache_bytes)
    if memory.reserved_cache_bytes > memory.kv_cache_bytes:
        cache += f", of {format_bytes(memory.reserved_cache_bytes)} reserved"
    return [
        *facts,
        ("KV cache", cache),
        ("Memory", f"{format_bytes(memory.peak_bytes)} at the peak, {MEMORY_METHODS[memory.method]}"),
        *conditions,
    ]


def describe_bandwidth(generation: Generation) -> str:
    """The decode step against the device's peak bandwidth. Empty where that is unknown."""
    decode = generation.decode
    if decode is None or decode.ceilings is None or not generation.least_step_times_ms:
        return ""
    moved = generation.step_bytes
    peak = decode.ceilings.gbps
    rate = moved / decode.latency_ms.median / 1e6
    reading = f"a step reads {format_bytes(moved)} of weights and cache at {rate:.3g} GB/s"
    if rate > peak:
        return (
            f"{reading}. That is above the measured peak of {peak:.3g} GB/s: either a step reads less from memory, "
            "or the machine was busy while the peak was measured"
        )
    allowed = format_tokens_per_second(peak * 1e9 / moved)
    return f"{reading}, {rate / peak:.0%} of the peak {peak:.3g} GB/s, which would allow {allowed}"


def generation_notes(generation: Generation) -> list[str]:
    """Its own notes, and those on the phase that stands for it."""
    return list(dict.fromkeys((*generation.notes, *generation.main_profile.notes)))
