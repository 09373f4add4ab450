"""Generates text with a language model, and measures its prefill and its decoding."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.inputs.language.prompts import Prompt
from onnxscope.engine.inputs.tokenizer import TextStream
from onnxscope.engine.profile.generation import GenerationRun
from onnxscope.engine.profile.measure import profile_of
from onnxscope.engine.profile.statistics import latency_of, repeats
from onnxscope.engine.profile.weights import weight_bytes_by_kernel
from onnxscope.engine.records.backends import RunOptions, Tuned
from onnxscope.engine.records.generation import (
    GENERATION_DEFAULTS,
    Generation,
    GenerationPhase,
    GenerationRequest,
    NewToken,
)
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.measuring import MeasureOptions
from onnxscope.engine.records.profile import DevicePeaks, Profile
from onnxscope.engine.workflows.language_model import LanguageModel
from onnxscope.engine.workflows.language_parts import Part
from onnxscope.engine.workflows.profile import backend_to_measure, explained, require_tuner
from onnxscope.engine.workflows.workspace import StepContext, workflow

_MAX_INSTRUMENTED_PREFILLS = 3


@workflow
def generate_step(
    context: StepContext,
    request: GenerationRequest,
    options: RunOptions,
    measuring: MeasureOptions = GENERATION_DEFAULTS,
    on_token: Callable[[NewToken], None] | None = None,
) -> Generation:
    """Decodes greedily, and tells `on_token` of each token at once. The first token is then timed again, warm."""
    backend, note = backend_to_measure(context, options)
    generator = Generator(context, request)
    generator.open(backend)
    generation = generator.measure(measuring, on_token)
    return replace(generation, notes=(note, *generation.notes)) if note else generation


@workflow
def tune_generation(context: StepContext, request: GenerationRequest, options: RunOptions) -> tuple[Tuned, ...]:
    """Autotunes the kernels at the shapes of the request's encoder, its prefill and its first decode step."""
    backend, _ = backend_to_measure(context, options)
    tuner = require_tuner(backend)
    generator = Generator(context, request)
    generator.open(backend)
    next(generator.tokens())
    has_phase = {GenerationPhase.ENCODER: generator.model.encoder, GenerationPhase.DECODE: request.tokens > 1}
    feeds = {phase: generator.feeds(phase, 1) for phase in GenerationPhase if has_phase.get(phase, True)}
    del generator.run  # Tuning opens sessions of its own.
    tuned: list[Tuned] = []
    for phase, each in feeds.items():
        tuned += tuner.tune(generator.model.part_of(phase).context.step.program, each, context.progress)
    return tuple(tuned)


class Generator:
    """One request to one step. Its stages are apart, so that a comparison can interleave those of two."""

    run: GenerationRun

    def __init__(
        self,
        context: StepContext,
        request: GenerationRequest,
        prompt_for: Callable[[LanguageModel], Prompt] | None = None,
    ) -> None:
        """Reads and checks all that the request needs. `prompt_for` makes a prompt in place of the request's own."""
        self._context = context
        self.model = LanguageModel(context)
        self.prompt = prompt_for(self.model) if prompt_for else self.model.prompt(request)
        self.workload = self.model.workload(self.prompt, request.tokens, request.inputs)
        self._texts: list[str] = []

    def open(self, backend: Backend) -> None:
        self._backend = backend
        self.run = GenerationRun(backend, self.workload, self._context.progress)

    def tokens(self) -> Iterator[NewToken]:
        """Generates."""
        tokenizer = self.model.tokenizer
        stream = TextStream(tokenizer, self.workload.prompt) if tokenizer else None
        for token in self.run.generate():
            is_end = token in self.workload.end_tokens
            text = stream.add(token) if stream and not is_end else ""
            if stream and (is_end or len(self.run.tokens) == self.workload.max_tokens):
                text += stream.pending()
            self._texts.append(text)
            yield NewToken(token, text)

    def measure(self, measuring: MeasureOptions, on_token: Callable[[NewToken], None] | None = None) -> Generation:
        """Goes through all the stages that follow `open`."""
        for token in self.tokens():
            if on_token:
                on_token(token)
        samples = self.run.ttft_samples
        for _ in repeats(measuring.runs, measuring.seconds, lambda: latency_of(samples).stable, min_runs=1):
            self.run.time_first_token()
        return self.finish()

    def finish(self) -> Generation:
        """Times the kernels, closes the sessions, and makes the record."""
        run = self.run
        run.time_kernels(min(len(run.ttft_samples), _MAX_INSTRUMENTED_PREFILLS))
        feeds = {phase: self.feeds(phase, run.instrumented_steps) for phase in GenerationPhase if run.runs(phase)}
        profiles = {phase: self._profile(phase, each) for phase, each in feeds.items()}
        arrays = self._arrays()
        digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values()))
        generation = Generation(
            prompt=self.prompt.text,
            prompt_ids=self.workload.prompt if self.model.takes_arrays else self.prompt.ids,
            token_ids=tuple(run.tokens),
            token_texts=tuple(self._texts),
            max_tokens=self.workload.max_tokens,
            ignores_end=self.prompt.ignores_end,
            reached_end=run.tokens[-1] in self.workload.end_tokens,
            ttft=latency_of(run.ttft_samples),
            cold_ttft_ms=run.cold_ttft_ms,
            steps=run.steps,
            memory=run.memory,
            prefill=profiles[GenerationPhase.PREFILL],
            plans_created=run.plans_created,
            transfer_bytes_per_token=run.transfer_bytes_per_token,
            step_bytes=self._step_bytes(profiles.get(GenerationPhase.DECODE)),
            other_parts_bytes=sum(each.workspace.info.size_bytes for each in self.model.other_parts),
            array_inputs=tuple(arrays),
            arrays_sha256=digest.hexdigest() if arrays else "",
            notes=(*self.model.notes, *run.decoder.notes),
        )
        del run, self.run  # Its sessions' memory is needed for measuring the peaks.
        self._context.progress("Looking for findings")
        peaks = self._backend.peaks()
        profiles = {phase: self._explained(phase, each, feeds[phase], peaks) for phase, each in profiles.items()}
        return replace(
            generation,
            prefill=profiles[GenerationPhase.PREFILL],
            decode=profiles.get(GenerationPhase.DECODE),
            encoder=profiles.get(GenerationPhase.ENCODER),
        )

    def _step_bytes(self, decode: Profile | None) -> int:
        """The weights and the cache that the step in the middle of the generation reads."""
        if decode is None:
            return 0
        weights = weight_bytes_by_kernel(self.model.decoder.context.step.model, decode.kernels, with_tables=False)
        steps = self.run.steps
        return sum(weights) + steps[len(steps) // 2].cache_bytes

    def _arrays(self) -> dict[str, np.ndarray]:
        """The inputs that are no tokens and decide the text all the same."""
        reader = self.model.encoder or self.model.decoder
        values = self.run.start_inputs
        if self.workload.encoder:
            program, feeds = self.workload.encoder
            values = dict(zip(program.inputs, feeds.values, strict=True))
        return {each.name: values[each.name] for each in reader.tensors.other_inputs.values()}

    def feeds(self, phase: GenerationPhase, decode_step: int) -> Feeds:
        """Inputs with the shapes of a phase, or of this step of decoding. The cache's values are not the real ones."""
        workload = self.workload
        if phase == GenerationPhase.ENCODER and workload.encoder:
            return workload.encoder[1]
        count = decode_step if phase == GenerationPhase.DECODE else 0
        arrays = self.run.start_inputs | workload.inputs_after(self.run.tokens[:count])
        encoded = next((array for name, array in arrays.items() if name.startswith("encoder_")), None)
        for state in workload.graph.states if count else ():
            shape = list(arrays[state.input].shape)
            if state.axis is not None:
                shape[state.axis] = len(workload.prompt) + count - 1
            elif 0 in shape and encoded is not None:
                shape[shape.index(0)] = encoded.shape[1]
            arrays[state.input] = np.broadcast_to(np.zeros((), arrays[state.input].dtype), shape)
        declared = self.model.part_of(phase).tensors.inputs.values()
        infos = (
            InputInfo(each.name, str(each.type), arrays[each.name].shape, each.shape, False, f"the {phase} step")
            for each in declared
        )
        return Feeds(tuple(arrays[each.name] for each in declared), tuple(infos), 0)

    def _profile(self, phase: GenerationPhase, feeds: Feeds) -> Profile:
        runs = self.run.runs(phase)
        assert runs is not None
        context = self._context
        load_ms = context.workspace.load_ms if phase == GenerationPhase.PREFILL else 0.0
        return profile_of(self._backend, runs, feeds.infos, context.workspace.info.sha256, context.passes, load_ms)

    def _explained(self, phase: GenerationPhase, profile: Profile, feeds: Feeds, peaks: DevicePeaks | None) -> Profile:
        part = self.model.part_of(phase)
        is_own = part.context is self._context
        # Trying the passes takes seconds, so it is done for the phase that takes most of the time.
        tries_passes = is_own and phase == GenerationPhase.DECODE
        if not profile.has_own_kernels:
            profile = _with_packed_weights(profile, part)
        profile = explained(part.context, replace(profile, ceilings=peaks), feeds, tries_passes=tries_passes)
        return profile if is_own else _of_other_file(profile, part)


def _with_packed_weights(profile: Profile, part: Part) -> Profile:
    """Counts the weights that another runtime has packed. It leaves them out, and they are most of a step's bytes."""
    weights = weight_bytes_by_kernel(part.context.step.model, profile.kernels, with_tables=False)
    kernels = (
        replace(kernel, bytes=kernel.bytes + size) if kernel.bytes < size else kernel
        for kernel, size in zip(profile.kernels, weights, strict=True)
    )
    return replace(profile, kernels=tuple(kernels))


def _of_other_file(profile: Profile, part: Part) -> Profile:
    """Names kernels after their file, so that none is taken for a node of the open one."""
    stem = part.file.removesuffix(".onnx")
    kernels = tuple(
        replace(kernel, name=f"{stem}: {kernel.name}", nodes=tuple(f"{stem}: {name}" for name in kernel.nodes))
        for kernel in profile.kernels
    )
    findings = tuple(replace(finding, nodes=(), action=None) for finding in profile.findings)
    note = f"These kernels are those of {part.file}. Open that file to see them on its graph."
    return replace(profile, kernels=kernels, findings=findings, notes=(note, *profile.notes))
