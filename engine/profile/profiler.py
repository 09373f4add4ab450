"""Measures steps: the whole profile of one, a sweep of one, and two in turns."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxscope.engine.backends.selection import choose_device, describe_session, open_session
from onnxscope.engine.graph.scopes import common_scope
from onnxscope.engine.inputs.feeds import Feeds, at_size, check_feeds
from onnxscope.engine.passes.catalog import PASSES
from onnxscope.engine.passes.history import Step
from onnxscope.engine.profile.comparison import compare_profiles
from onnxscope.engine.profile.findings import findings_of
from onnxscope.engine.profile.imported import import_profile, with_work
from onnxscope.engine.profile.interleaved import run_interleaved
from onnxscope.engine.profile.measure import Measurement, ReportProgress, measure
from onnxscope.engine.profile.roofline import device_peaks
from onnxscope.engine.profile.statistics import check_counts
from onnxscope.engine.records.backends import NodeCost, RunOptions
from onnxscope.engine.records.comparisons import Change, Comparison
from onnxscope.engine.records.errors import (
    DeviceError,
    InternalError,
    ModelError,
    UsageError,
    suppress_expected_errors,
)
from onnxscope.engine.records.graph import Scope
from onnxscope.engine.records.inputs import find_dimension
from onnxscope.engine.records.profile import Profile, Sweep, SweepPoint
from onnxscope.engine.records.steps import Gain, PassChoice, Rewrite, RunCost
from onnxscope.engine.text.profile import describe_profile_device
from onnxscope.engine.verify.metrics import compare_between_models, default_tolerance, named_arrays

# On a larger graph, trying the passes that remove kernels would take longer than the profile.
_MAX_NODES_TRIED = 6000


@dataclass(frozen=True)
class ProfileTarget:
    step: Step
    feeds: Feeds
    sha256: str
    passes: tuple[str, ...]
    scopes: Mapping[str, Scope]
    load_ms: float
    costs: Callable[[], Mapping[str, NodeCost]]  # of the original nodes


@dataclass(frozen=True)
class Profiler:
    options: RunOptions
    warmup: int
    runs: int | None
    seconds: float
    progress: ReportProgress

    def __post_init__(self) -> None:
        check_counts(self.warmup, self.runs, self.seconds)

    def profile(self, subject: ProfileTarget) -> Profile:
        device, note = choose_device(self.options, measuring=True)
        start = time.perf_counter()
        session = open_session(subject.step.program, device, self.options)
        prepare_ms = (time.perf_counter() - start) * 1000
        measured = measure(
            session, subject.feeds, warmup=self.warmup, runs=self.runs, seconds=self.seconds, progress=self.progress
        )
        profile = measured.profile(subject.sha256, subject.passes, (("load", subject.load_ms), ("plan", prepare_ms)))
        del session, measured
        self.progress("Looking for findings")
        # The ceilings are those of our own adapters and of the CPU, and say nothing of another runtime's GPU.
        ceilings = device_peaks(device) if device or all(k.device == "cpu" for k in profile.kernels) else None
        return _explained(replace(profile, ceilings=ceilings, notes=(*filter(None, [note]), *profile.notes)), subject)

    def imported(self, subject: ProfileTarget, path: Path) -> Profile:
        options = replace(self.options, backend="onnxruntime")
        profile = import_profile(path, subject.step.program, options, subject.sha256, subject.feeds.infos)
        return _explained(replace(profile, passes=subject.passes), subject)

    def sweep(self, subject: ProfileTarget, dimension: str, sizes: Sequence[int]) -> Sweep:
        device, _ = choose_device(self.options, measuring=True)
        if not sizes or min(sizes) < 0:
            raise UsageError("A sweep needs at least one size, and none below 0.")
        find_dimension(subject.feeds.infos, dimension)

        def point(size: int) -> SweepPoint:
            def progress(text: str) -> None:
                self.progress(f"{dimension}={size}: {text}")

            try:
                check_feeds(subject.step.model, feeds := at_size(subject.step.model, subject.feeds, dimension, size))
                session = open_session(subject.step.program, device, self.options)
                measured = measure(
                    session, feeds, warmup=self.warmup, runs=self.runs, seconds=self.seconds, progress=progress
                )
            except InternalError:
                raise
            except (ModelError, UsageError, DeviceError) as error:
                return SweepPoint(size, None, None, str(error))
            return SweepPoint(size, measured.latency, measured.memory)

        points = tuple(map(point, sizes))
        return Sweep(dimension, describe_session(open_session(subject.step.program, device, self.options)), points)

    def gain(self, before: ProfileTarget, after: ProfileTarget) -> Gain:
        old, new, change = self._in_turns(before, after, kernels=False)
        costs = (RunCost(each.latency.median, each.dispatches, each.memory.peak_bytes) for each in (old, new))
        return Gain(
            old.description,
            next(costs),
            next(costs),
            len(old.plain),
            change.verdict != "same",
        )

    def compare(
        self,
        before: ProfileTarget,
        after: ProfileTarget,
        renamed: Mapping[str, str],
        tolerance: float | None,
        *,
        same_inputs: bool,
    ) -> Comparison:
        old, new, _ = self._in_turns(before, after, kernels=True)
        profiles = old.profile(before.sha256, before.passes), new.profile(after.sha256, after.passes)
        result = compare_profiles(*profiles, interleaved=True, renamed=renamed)
        result = replace(
            result,
            notes=(f"Both ran in turns, {len(old.plain)} times each, with {describe_profile_device(profiles[0])}.",),
        )
        if not same_inputs:
            return replace(
                result, notes=(*result.notes, "They take different inputs, so their outputs were not compared.")
            )
        if tolerance is None:
            tolerance = max(default_tolerance(each.step.program, each.feeds.values) for each in (before, after))
        want, got = (
            named_arrays(each.step.program.outputs, run.outputs) for each, run in ((before, old), (after, new))
        )
        return replace(result, outputs=compare_between_models(got, want, tolerance))

    def _in_turns(
        self, before: ProfileTarget, after: ProfileTarget, *, kernels: bool
    ) -> tuple[Measurement, Measurement, Change]:
        device, _ = choose_device(self.options, measuring=True)
        old, new = (
            Measurement(open_session(each.step.program, device, self.options), each.feeds, self.warmup, self.progress)
            for each in (before, after)
        )
        return old, new, run_interleaved(old, new, self.runs, self.seconds, kernels=kernels)


def _explained(profile: Profile, subject: ProfileTarget) -> Profile:
    kernels = tuple(replace(k, scope="/".join(common_scope(k.nodes, subject.scopes))) for k in profile.kernels)
    profile = replace(profile, kernels=kernels)
    if profile.runtime:
        profile = with_work(profile, subject.costs())
    # What our passes would do to our kernels says little of another runtime's.
    return replace(profile, findings=findings_of(profile, {} if profile.runtime else _trials(subject)))


def _trials(subject: ProfileTarget) -> dict[str, tuple[Rewrite, ...]]:
    if subject.step.info.nodes_after > _MAX_NODES_TRIED:
        return {}
    trials = {}
    for name, candidate in PASSES.items():
        with suppress_expected_errors():
            if candidate.removes_kernels and name not in subject.passes:
                trials[name] = subject.step.then(PassChoice(name), limit=sys.maxsize).info.rewrites
    return trials
