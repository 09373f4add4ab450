"""Compares what two language models generate, and how fast, or a model with a capture of a generation."""

from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

from onnxscope.engine.inputs.language.prompts import Prompt
from onnxscope.engine.profile.comparison import paired_change
from onnxscope.engine.profile.generation_comparison import compare_generations
from onnxscope.engine.profile.layer_pairs import pair_nodes
from onnxscope.engine.profile.statistics import MIN_SEQUENTIAL_SAMPLES, repeats
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.captures import NamedProfile, is_capture
from onnxscope.engine.records.comparisons import Comparison
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.generation import Generation, GenerationRequest
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.measuring import COMPARE_DEFAULTS, MeasureOptions, ReportProgress
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.workflows.comparing import options_like, size_change
from onnxscope.engine.workflows.generate import Generator
from onnxscope.engine.workflows.language_model import LanguageModel
from onnxscope.engine.workflows.profile import backend_to_measure
from onnxscope.engine.workflows.replay import open_step
from onnxscope.engine.workflows.workspace import StepContext, workflow


@workflow
def compare_generating(
    candidate: StepContext,
    baseline: StepContext,
    request: GenerationRequest,
    options: RunOptions,
    measuring: MeasureOptions = COMPARE_DEFAULTS,
) -> Comparison:
    """Generates with both, token for token, so that a machine whose speed drifts affects both alike."""
    baseline.workspace.sessions.clear()
    backend, _ = backend_to_measure(candidate, options)
    before = Generator(baseline, request)
    after = Generator(candidate, request)
    before.open(backend)
    after.open(backend)
    for count, _ in enumerate(zip_longest(before.tokens(), after.tokens()), 1):
        candidate.progress(f"Generating with both, token {count}")

    def differ() -> bool:
        return paired_change(before.run.ttft_samples, after.run.ttft_samples).verdict != "same"

    for number in repeats(measuring.runs, measuring.seconds, differ, MIN_SEQUENTIAL_SAMPLES):
        # Whichever goes second finds the caches in another state, so they swap places.
        for each in (before, after) if number % 2 else (after, before):
            each.run.time_first_token()
    differences, pairs = pair_nodes(baseline.step.reference.model, candidate.step.reference.model)
    is_own = before.model.decoder.context is baseline and after.model.decoder.context is candidate
    result = compare_generations(before.finish(), after.finish(), interleaved=True, pairs=pairs if is_own else None)
    return replace(
        result,
        size_bytes=size_change([baseline, *before.model.other_parts], [candidate, *after.model.other_parts]),
        interface=differences.interface,
        notes=(f"Their steps were interleaved, with {backend.description}.",),
    )


def compare_generating_files(
    baseline: Recipe,
    candidate: Recipe,
    request: GenerationRequest,
    options: RunOptions,
    measuring: MeasureOptions,
    progress: ReportProgress,
) -> Comparison:
    """Opens two language models, and compares their generations."""
    for path in (baseline.path, candidate.path):
        if is_capture(path):
            raise UsageError(f"{path} is a capture, which brings its own prompt and number of tokens. Give neither.")
    # The request has the inputs, which may be those of another part than the open file.
    before, after = (open_step(replace(each, inputs=InputOptions()), progress) for each in (baseline, candidate))
    return compare_generating(after, before, request, options, measuring)


def generate_like(
    captured: Generation, context: StepContext, inputs: InputOptions, options: RunOptions, measuring: MeasureOptions
) -> NamedProfile:
    """Generates from a capture's prompt, on the capture's backend unless the options name another."""
    backend, _ = backend_to_measure(context, options_like(captured.prefill, options))
    request = GenerationRequest(tokens=captured.max_tokens, inputs=inputs)
    generator = Generator(context, request, partial(_captured_prompt, captured))
    generator.open(backend)
    generation = generator.measure(measuring)
    info = context.workspace.info
    return NamedProfile(Path(info.path).name, generation.main_profile, info.size_bytes, generation=generation)


def _captured_prompt(captured: Generation, model: LanguageModel) -> Prompt:
    """The captured tokens, unless this model's tokenizer makes others of the text."""
    same = Prompt(captured.prompt, captured.prompt_ids, captured.ignores_end)
    if captured.ignores_end:
        return same
    if model.takes_arrays:
        return model.prompt(GenerationRequest(prompt=captured.prompt or None))
    if model.tokenizer is None or model.tokenizer.encode(captured.prompt, special_tokens=False).ids == same.ids:
        return same
    return model.prompt(GenerationRequest(prompt=captured.prompt))
