"""Searches for the fastest or the smallest quantized model that meets an accuracy requirement."""

import logging
import time
from collections.abc import Sequence
from statistics import median

from onnxscope.engine.inputs.samples import Sample
from onnxscope.engine.ops.program import tensors_in
from onnxscope.engine.passes.catalog import find_pass
from onnxscope.engine.passes.growth import OriginalSize
from onnxscope.engine.passes.quantize.layers import layers_in, obstacle
from onnxscope.engine.passes.quantize.rounding import FULL_LIMIT, REDUCED_LIMIT
from onnxscope.engine.quantize.blind_spots import (
    default_requirement,
    spare_unreached_units,
    warn_of_unjudged_outputs,
)
from onnxscope.engine.quantize.calibrate import histogram_of
from onnxscope.engine.quantize.judge import Judge
from onnxscope.engine.quantize.plans import Planner
from onnxscope.engine.quantize.samples import SplitSamples, spread
from onnxscope.engine.quantize.search import Search
from onnxscope.engine.quantize.target import may_saturate, target_options
from onnxscope.engine.quantize.timing import run_ms, speed_up_of
from onnxscope.engine.quantize.trials import Bench, Trial, fewest_runs
from onnxscope.engine.quantize.units import find_units, layer_precisions
from onnxscope.engine.records.budgets import AccuracyBudget
from onnxscope.engine.records.errors import UnsupportedError, UsageError
from onnxscope.engine.records.generation import GenerationPhase
from onnxscope.engine.records.language import cache_slot
from onnxscope.engine.records.quantization import Precision, Quantization, QuantizeRequest, SpeedUp
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.requirements import requirement_text
from onnxscope.engine.text.wording import counted, format_ms, listed
from onnxscope.engine.verify.requirements import applies_to, measure_accuracy
from onnxscope.engine.workflows.budgets import with_budget, with_full_paths
from onnxscope.engine.workflows.optimize import optimize_step
from onnxscope.engine.workflows.profile import backend_to_measure
from onnxscope.engine.workflows.workspace import StepContext, workflow

# These give each layer one constant weight and bias, and leave nothing between a Conv and its activation.
_PREPARING_PASSES = ("inline-functions", "fold-constants", "clean-up", "fold-pad", "fold-bn", "fold-affine")
# A candidate's accuracy may take about this share of the search's time, and so may its timing.
_ACCURACY_SHARE = 1 / 50
_TIMING_SHARE = 1 / 400
_MAX_TIMING_SECONDS = 1.0
_MIN_SEARCH_SAMPLES = 8
# Timing the winner again may go on until this share of the time limit has passed after it.
_OVERTIME_SHARE = 0.2
# An interval around 1 whose ends are within this factor shows equal speed, and not noisy timings.
_MAX_TIED_SPREAD = 1.1

_log = logging.getLogger("onnxscope")


@workflow
def search_quantization(context: StepContext, request: QuantizeRequest) -> Quantization:
    """Measures quantized forms of the step, and chooses one. It adds no step."""
    start = time.perf_counter()
    _require_standard(context)
    running = target_options(request.running)
    backend, _ = backend_to_measure(context, running)
    inputs = request.inputs and with_full_paths(request.inputs)
    store = context.workspace.samples
    store.forget()
    context.progress("Reading the samples")
    samples = store.samples(context.step, inputs)
    prepared = _prepared(context)
    for _, feeds in samples.all:
        prepared.require_consistent_sizes(feeds)
    if all(map(obstacle, layers_in(prepared.step.model))):
        raise UsageError(
            "There is nothing to quantize: no Conv, MatMul, Gemm or embedding has a constant float32 weight."
        )

    context.progress("Running the original")
    judge = Judge(backend, context.step.reference.program)
    timed = _typical(samples.calibration)
    outputs = judge.expected(timed)
    requirements = request.requirements or (default_requirement(prepared.step.program.inputs, outputs),)
    guide = _guide(requirements, judge, timed)
    original_ms = median(run_ms(judge.session, timed[1]) for _ in range(3))
    count = int(request.seconds * _ACCURACY_SHARE * 1000 / max(original_ms, 1e-3))
    searched = spread(samples.calibration, max(count, _MIN_SEARCH_SAMPLES))
    runs = fewest_runs(len(samples.calibration), len(searched), len(samples.held_out))
    _warn_of_overtime(request.seconds, runs, original_ms)

    calibration = store.calibration(prepared.history, inputs, context.progress)
    saturates = may_saturate(backend)
    reduce_range = saturates or request.reduce_range
    units = find_units(prepared.step.model, calibration, REDUCED_LIMIT if reduce_range else FULL_LIMIT)
    units, unreached = spare_unreached_units(units, prepared.step.program, samples.judged)
    if not any(unit.noise for unit in units):
        raise UsageError(f"There is nothing to quantize that the samples run. {unreached[0]}")
    planner = Planner(units, AccuracyBudget(requirements, inputs, running), reduce_range)
    timing_seconds = min(request.seconds * _TIMING_SHARE, _MAX_TIMING_SECONDS)
    timing_deadline = start + request.seconds * (1 + _OVERTIME_SHARE)
    bench = Bench(prepared.step, calibration, planner, judge, searched, timed, guide, timing_seconds, timing_deadline)
    search = Search(bench, request.goal, start + request.seconds, context.progress)
    best = search.run(samples.held_out)
    if not search.trials:
        raise UnsupportedError(f"No quantized form of this model runs on this backend. {' '.join(search.notes)}")
    is_faster = False
    if best is not None:
        best = search.shrink_tables(best, samples.held_out)
        context.progress("Timing the chosen candidate")
        change = bench.time_again(best)
        original_ms = change.before
        is_faster = change.high < 0

    preparation = [step.choice for step in prepared.history[len(context.history) :] if step.choice]
    if inputs is not None and inputs.sources:
        preparation = list(with_budget(preparation, (), inputs))
    trials = sorted(search.trials, key=search.cost)
    original_bytes = OriginalSize(context.step.reference.model).bytes
    warnings = _warnings(search, best, is_faster, original_bytes)
    if best is not None:
        warnings += warn_of_unjudged_outputs(requirements, outputs)
    warnings += unreached
    for warning in warnings:
        _log.warning(warning)
    notes = [*search.notes, *_notes(samples, best, saturates)]
    if not request.requirements:
        notes.append(f"No requirement was given, so it is {requirement_text(requirements[0])}.")
    shown = {name for trial in trials for name in trial.ranges}
    return Quantization(
        goal=request.goal,
        requirements=requirements,
        device=backend.description,
        original_latency_ms=original_ms,
        original_size_bytes=original_bytes,
        candidates=tuple(trial.candidate(preparation, units, original_ms) for trial in trials),
        chosen=None if best is None else trials.index(best),
        is_faster=is_faster,
        calibration_samples=len(samples.calibration),
        search_samples=len(searched),
        held_out_samples=len(samples.held_out),
        calibration_entries=samples.entries - samples.held_out_entries,
        held_out_entries=samples.held_out_entries,
        generated_inputs=bool(samples.generated_inputs),
        seconds=time.perf_counter() - start,
        timed_phase=_phase_of(timed, context.step.program.outputs),
        warnings=(*samples.warnings, *warnings),
        notes=tuple(notes),
        histograms={name: histogram_of(each) for name, each in calibration.tensors.items() if name in shown},
    )


@workflow
def quantize_step(context: StepContext, request: QuantizeRequest) -> Quantization:
    """Searches, and adds the chosen candidate's steps after this one, in place of any that followed."""
    result = search_quantization(context, request)
    if result.best is not None:
        optimize_step(context, result.best.steps)
    return result


def _require_standard(context: StepContext) -> None:
    names = [step.info.name for step in context.history if step.info.rewrites]
    if fusing := [name for name in names if find_pass(name).kind == "engine"]:
        raise UsageError(f"The fused nodes of {listed(fusing)} cannot be quantized. Start from a step before those.")


def _prepared(context: StepContext) -> StepContext:
    """The step after those of the preparing passes that change something."""
    for name in _PREPARING_PASSES:
        after = context.then(PassChoice(name))
        if after.step.info.rewrites:
            context = after
    return context


def _typical(samples: Sequence[Sample]) -> Sample:
    """The sample of median size, on which candidates are timed. A decoder's first steps count as the smallest."""

    def size(sample: Sample) -> tuple[bool, int]:
        sizes = [each.size for each in tensors_in(list(sample[1].values))]
        return all(sizes), sum(sizes)

    by_size = sorted(samples, key=size)
    return by_size[len(by_size) // 2]


def _phase_of(sample: Sample, outputs: Sequence[str]) -> GenerationPhase | None:
    """The phase of a generation that a sample stands for, if the model is a decoder with a KV cache."""
    if "logits" not in outputs or not any(map(cache_slot, outputs)):
        return None
    caches = [info.shape for info in sample[1].infos if cache_slot(info.name)]
    is_filled = bool(caches) and all(0 not in shape for shape in caches)
    return GenerationPhase.DECODE if is_filled else GenerationPhase.PREFILL


def _guide(requirements: Sequence[Requirement], judge: Judge, sample: Sample) -> Requirement:
    """The metric that errors are estimated in. Top-1 agreement moves in jumps, so KL divergence stands in for it."""
    expected = judge.expected(sample)
    for requirement in requirements:
        # A metric that fits no output is refused here, before any long work.
        if not any(applies_to(requirement.metric, array) for array in expected.values()):
            measure_accuracy(requirement, [(sample[0], expected, expected)])
    smooth = [each for each in requirements if each.metric != "top1"]
    has_scores = any(applies_to("kl", array) for array in expected.values())
    return smooth[0] if smooth else Requirement("kl" if has_scores else "sqnr", 0)


def _warn_of_overtime(limit_seconds: float, runs: int, original_ms: float) -> None:
    seconds = runs * original_ms / 1000
    if seconds > max(limit_seconds, 1):
        _log.warning(
            f"The limit of {limit_seconds:g} s cannot hold. Calibrating, and measuring and checking one candidate, "
            f"take {runs:,} runs of about {format_ms(original_ms)}. So expect {seconds:,.0f} s or more, "
            "and then the export."
        )


def _warnings(search: Search, best: Trial | None, is_faster: bool, original_bytes: int) -> list[str]:
    warnings = []
    if search.ran_out_of_time:
        warnings.append("The time ran out before the search had ended. With more seconds, it may find a better mix.")
    if missed := [trial for trial in search.trials if trial.held_out and not trial.passed]:
        fallback = "" if best is None else ", so the search fell back to a safer one"
        warnings.append(
            f"{counted(len(missed), 'candidate')} missed the requirement on the held-out samples{fallback}."
        )
    if best is None:
        return warnings
    if not all(each.passed_with_margin for each in best.held_out):
        warnings.append("The result meets the requirement only narrowly, so it may miss it on other samples.")
    for each in best.held_out:
        # Without one miss, the standard error is 0. This is the lowest share that has a 5% chance of showing none.
        shown = 0.05 ** (1 / each.samples)
        if each.requirement.metric == "top1" and each.value == 1 and shown < each.requirement.value:
            warnings.append(
                f"Agreement on all of {counted(each.samples, 'held-out sample')} shows only a top-1 agreement of at "
                f"least {shown:.0%}, with 95% confidence. Give more samples, or require kl too."
            )
    warnings += _warn_of_speed(speed_up_of(*best.pairs), is_faster, _only_stores_less(best))
    if best.size_bytes >= original_bytes:
        warnings.append("The result is not smaller than the original.")
    return warnings


def _only_stores_less(trial: Trial) -> bool:
    """Whether it computes as the original does, which a Conv with 8-bit weights does after dequantizing them."""
    layers = layer_precisions(list(trial.assignment), trial.assignment)
    changed = [(layer, precision) for layer, precision in layers if precision != Precision.FLOAT32]
    return all(layer.is_conv and precision == Precision.WEIGHTS_8 for layer, precision in changed)


def _warn_of_speed(speed_up: SpeedUp, is_faster: bool, only_stores_less: bool) -> list[str]:
    if speed_up.value is not None:
        slower = f"The result is slower than the original: it takes {1 / speed_up.value:.2f} times as long."
        return [slower] if speed_up.value < 1 else []
    if only_stores_less and not is_faster:
        return ["The result is only smaller, not faster: a Conv with 8-bit weights still computes in float32."]
    if speed_up.low <= 1 <= speed_up.high <= _MAX_TIED_SPREAD * speed_up.low:
        return ["The result is about as fast as the original."]
    if is_faster:
        doubt = "The result is faster than the original, but the timings do not prove by how much."
    elif speed_up.high < 1:
        doubt = "The result seems slower than the original, but the timings do not prove by how much."
    elif speed_up.too_few_runs and speed_up.low > 1:
        doubt = "The result was faster in every run, but too few runs were undisturbed to prove it."
    else:
        doubt = "The timings do not prove that the result is faster than the original."
    return [f"{doubt} Compare the two files when the machine is idle."]


def _notes(samples: SplitSamples, best: Trial | None, saturates: bool) -> list[str]:
    notes = []
    used = samples.entries + samples.duplicates
    if used < samples.found:
        notes.append(f"Of the {samples.found:,} samples, {used:,} were taken at even intervals.")
    if saturates and best is not None and any("reduce_range" in choice.options for choice in best.choices):
        notes.append("int8 sums can saturate on this target, so the int8 weights use 7 bits.")
    return notes
