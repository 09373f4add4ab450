"""Compares two generations: their decode steps, their first tokens, their memory, and the tokens themselves."""

from dataclasses import replace

from onnxscope.engine.profile.comparison import compare_profiles, exact_change, paired_change, unpaired_change
from onnxscope.engine.records.captures import NamedProfile
from onnxscope.engine.records.comparisons import Change, Comparison, GenerationChange, NodePairs, TokenDifference
from onnxscope.engine.records.generation import Generation, GenerationPhase
from onnxscope.engine.records.profile import Profile

_PRECEDING_TOKENS = 8


def compare_generations(
    before: Generation, after: Generation, *, interleaved: bool = False, pairs: NodePairs | None = None
) -> Comparison:
    """The latency and the nodes are those of the decode step, or of the prefill where either has only one token."""
    phase = GenerationPhase.DECODE if before.decode and after.decode else GenerationPhase.PREFILL
    old = before.phases[phase]
    new = after.phases[phase]
    # Later steps attend to more tokens, so only those that both took are compared.
    count = min(len(old.latency_ms.samples), len(new.latency_ms.samples))
    old = _as_compared(old, count, before)
    new = _as_compared(new, count, after)
    comparison = compare_profiles(old, new, interleaved=interleaved, pairs=pairs)
    ttft = (paired_change if interleaved else unpaired_change)(before.ttft.samples, after.ttft.samples)
    if comparison.simulated:
        ttft = Change(ttft.before, ttft.after, "same", comparison.latency_ms.low, comparison.latency_ms.high)
    same_prompt = before.prompt_ids == after.prompt_ids and before.arrays_sha256 == after.arrays_sha256
    compared = min(len(before.token_ids), len(after.token_ids)) if same_prompt else 0
    change = GenerationChange(
        phase=phase,
        ttft_ms=ttft,
        kv_cache_bytes=exact_change(before.memory.kv_cache_bytes, after.memory.kv_cache_bytes),
        tokens_compared=compared,
        first_difference=_first_difference(before, after, compared),
        before_text=before.text,
        after_text=after.text,
    )
    of_all = _mismatch("prompt tokens", len(before.prompt_ids), len(after.prompt_ids))
    # The cache is reserved for the limit, and grows with the tokens that came.
    of_memory = _mismatch("limit on new tokens", before.max_tokens, after.max_tokens) or _mismatch(
        "new tokens", len(before.token_ids), len(after.token_ids)
    )
    mismatches = (*comparison.mismatches, *of_all, *of_memory)
    conditions_match = not of_all and (comparison.only_memory_mismatched or not comparison.mismatches)
    return replace(
        comparison,
        mismatches=mismatches,
        only_memory_mismatched=conditions_match and bool(mismatches),
        generation=change,
    )


def compare_named_profiles(before: NamedProfile, after: NamedProfile) -> Comparison:
    """Compares two that were taken at different times: their generations if both have one, and else their profiles."""
    if before.generation and after.generation:
        comparison = compare_generations(before.generation, after.generation)
        passes = before.generation.prefill.passes, after.generation.prefill.passes
    else:
        comparison = compare_profiles(before.profile, after.profile)
        passes = before.profile.passes, after.profile.passes
        if before.is_generation or after.is_generation:
            kinds = " → ".join("a generation's step" if each.is_generation else "one run" for each in (before, after))
            mismatches = (f"workload: {kinds}", *comparison.mismatches)
            comparison = replace(comparison, mismatches=mismatches, only_memory_mismatched=False)
    if passes[0] != passes[1]:
        # The files' sizes say nothing of what passes did to them.
        return comparison
    return replace(comparison, size_bytes=exact_change(_size_bytes(before), _size_bytes(after)))


def _size_bytes(named: NamedProfile) -> int:
    """The size of all the model files that ran."""
    return named.size_bytes + (named.generation.other_parts_bytes if named.generation else 0)


def _mismatch(name: str, before: int, after: int) -> list[str]:
    return [] if before == after else [f"{name}: {before:,} → {after:,}"]


def _as_compared(profile: Profile, count: int, generation: Generation) -> Profile:
    """A phase's profile with its first samples and the whole generation's peak.

    Its inputs go, since two exports may shape the same context otherwise.
    """
    latency = replace(profile.latency_ms, samples=profile.latency_ms.samples[:count])
    memory = replace(profile.memory, peak_bytes=generation.memory.peak_bytes)
    return replace(profile, latency_ms=latency, memory=memory, inputs=())


def _first_difference(before: Generation, after: Generation, compared: int) -> TokenDifference | None:
    index = next((at for at in range(compared) if before.token_ids[at] != after.token_ids[at]), None)
    if index is None:
        return None
    return TokenDifference(
        index=index,
        before_id=before.token_ids[index],
        after_id=after.token_ids[index],
        before_text=before.token_texts[index],
        after_text=after.token_texts[index],
        preceding_text="".join(before.token_texts[max(index - _PRECEDING_TOKENS, 0) : index]),
    )
