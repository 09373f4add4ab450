"""Checks a model against a reference model or saved outputs, over samples, and finds its sensitive nodes."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from onnxscope.engine.backends.base import Session
from onnxscope.engine.backends.sessions import run_session
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.array_files import read_arrays
from onnxscope.engine.inputs.feeds import Feeds, shared_feeds
from onnxscope.engine.ops.precompute import precompute
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.errors import UnsupportedError, UsageError
from onnxscope.engine.records.inputs import LINES_SUFFIX
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.text.comparisons import describe_blank_outputs
from onnxscope.engine.verify.criterion import Criterion, Tally
from onnxscope.engine.verify.metrics import default_tolerance, named_arrays, paired_names
from onnxscope.engine.verify.packing import Packing
from onnxscope.engine.verify.sensitivity.branches import with_taken_branches
from onnxscope.engine.verify.sensitivity.conversion import conversion_between
from onnxscope.engine.verify.sensitivity.deadline import Deadline, OutOfTime
from onnxscope.engine.verify.sensitivity.hybrid import Hybrid
from onnxscope.engine.verify.sensitivity.integer_runs import with_float_results
from onnxscope.engine.verify.sensitivity.keep_lists import kept_on_all
from onnxscope.engine.verify.sensitivity.loops import with_unrolled_loops
from onnxscope.engine.verify.sensitivity.ranking import Ranking
from onnxscope.engine.verify.sensitivity.unpacking import with_unpacked_weights
from onnxscope.engine.verify.streaming import run_reference

Samples = Callable[[], Iterable[tuple[str, Feeds]]]

GENERATED = "The inputs were generated. Noise can hide what real data would show, so check again with real samples."
_NEEDS_INPUTS = "Saved outputs hold only for the inputs that made them. Give those too."
_OTHER_COMPARISON = "The diagnosis to continue was of other models, samples or backends. Start a new one."
_NEEDS_MODEL = "Saved outputs cannot tell which nodes are at fault. A model can."
_NOT_RANKED = "Time ran out before any node was tried. That needs time to run each model about twice on NumPy."
_PASSES_ON_NUMPY = (
    "On NumPy, which ranks the nodes, this sample passes. So the backend adds to the error, "
    "and `onnxscope verify` without --against finds the nodes at which it does."
)
# A shorter limit counts as this while the ranking is prepared, so that a small model always gets one.
_MIN_PREPARING_SECONDS = 1.0
# Where a list to keep will be checked on other samples, the share of the time that goes to the worst one.
_TIME_SHARE_FOR_THE_WORST = 0.6


class Diagnoser:
    """Compares a candidate with its reference: first `judge` gives the verdict, and then `rank` explains it."""

    def __init__(
        self, candidate: Program, reference: Program | Path, samples: Samples, progress: ReportProgress
    ) -> None:
        self._candidate = candidate
        self._reference = reference
        self._samples = samples
        self._progress = progress

    def judge(
        self, session: Session | None, tolerance: float | None, requirements: tuple[Requirement, ...]
    ) -> Diagnosis:
        """The verdict on all samples, with the candidate run in its `session`, or without one on NumPy."""
        self._ran_on_numpy = session is None
        tally = None
        for name, feeds in self._samples():
            if tally is None:
                if tolerance is None and not requirements:
                    tolerance = default_tolerance(self._candidate, feeds.values)
                self._criterion = Criterion(tolerance, requirements, self._packing(feeds))
                tally = Tally(self._criterion)
            self._progress(f"Running sample {tally.samples + 1}")
            values = run_reference(self._candidate, feeds) if session is None else run_session(session, feeds)
            got = named_arrays(self._candidate.outputs, values)
            tally.add(name, feeds, got, _expected(self._reference, name, feeds))
            _ = tally.accuracy  # A metric that does not suit the outputs is refused after one sample.
        assert tally is not None
        worst = tally.worst
        self._worst_feeds = worst.feeds
        result = Diagnosis(
            verdict="passed" if tally.passed else "failed",
            generated_inputs=tally.generated_inputs,
            outputs=worst.errors,
            sample=worst.sample,
            samples=tally.samples,
            relative_l2=max((each.relative_l2 for each in worst.errors), default=0.0),
            notes=(GENERATED,) if tally.generated_inputs else (),
            accuracy=tally.accuracy,
        )
        if isinstance(self._reference, Path):
            result = replace(result, notes=(_NEEDS_INPUTS, _NEEDS_MODEL) if tally.generated_inputs else (_NEEDS_MODEL,))
        else:
            result = replace(result, conversion=conversion_between(self._reference, self._candidate))
        if tally.passed and tally.blank_outputs:
            return _noted(replace(result, verdict="inconclusive"), describe_blank_outputs(tally.blank_outputs))
        return result

    def _packing(self, feeds: Feeds) -> Packing:
        """Saved outputs have no graph, so the candidate's own says where their parts lie."""
        if isinstance(self._reference, Path):
            return Packing(self._candidate, feeds.values)
        return Packing(self._reference, _feeds_for(self._reference, feeds).values)

    def rank(self, verdict: Diagnosis, seconds: float, resume: Diagnosis | None = None) -> Diagnosis:
        """Ranks the nodes by their share in the worst sample's error, on NumPy, which can mix the two models.

        It runs none of the ablations that `resume`, an earlier diagnosis of the same comparison, has run.
        """
        if resume is not None and not _is_same_comparison(resume, verdict):
            raise UsageError(_OTHER_COMPARISON)
        if isinstance(self._reference, Path) or not verdict.error:
            return verdict
        try:
            return self._rank(self._reference, verdict, seconds, resume)
        except UnsupportedError as error:
            return _noted(verdict, f"The nodes cannot be ranked, which needs NumPy: {error}")
        except OutOfTime:
            return replace(_noted(verdict, _NOT_RANKED), out_of_time=True)

    def _rank(self, reference: Program, verdict: Diagnosis, seconds: float, resume: Diagnosis | None) -> Diagnosis:
        deadline = Deadline(seconds)
        # A diagnosis that goes on gives all of its time to new ablations.
        preparing = Deadline(math.inf if resume else max(seconds, _MIN_PREPARING_SECONDS))
        candidate = self._candidate
        ends = paired_names(candidate.inputs, reference.inputs) | paired_names(candidate.outputs, reference.outputs)
        if not set(candidate.inputs) <= ends.keys():
            return _noted(verdict, "The models' inputs differ, so their tensors cannot be paired.")
        self._progress("Pairing the tensors")
        folded = [with_unpacked_weights(_folded(each, preparing), preparing) for each in (reference, candidate)]

        def hybrid_on(feeds: Feeds, limit: Deadline) -> Hybrid:
            both = _feeds_for(reference, feeds), feeds
            old, new = (_flat(program, own, limit) for program, own in zip(folded, both, strict=True))
            return Hybrid(old, new, both, ends, self._criterion, limit)

        hybrid = hybrid_on(self._worst_feeds, preparing)
        if not hybrid.has_outputs or not hybrid.base.error:
            return _noted(verdict, "On NumPy their tensor outputs agree, so no node is ranked.")
        ranking = Ranking(hybrid, preparing, self._progress, resume.culprits if resume else ())
        if resume:
            deadline = Deadline(seconds)
        if verdict.verdict != "failed":
            return ranking.fill(verdict, deadline, wants_list=False)
        if hybrid.base.passed:
            result = ranking.fill(verdict, deadline, wants_list=False)
            return result if self._ran_on_numpy else _noted(result, _PASSES_ON_NUMPY)
        if verdict.samples == 1:
            return ranking.fill(verdict, deadline)
        result = ranking.fill(verdict, deadline.share(_TIME_SHARE_FOR_THE_WORST))
        # A mean can be met where the worst sample alone cannot.
        if not result.keep and not self._criterion.requirements:
            return result
        del hybrid, ranking  # They hold every tensor of both models.

        def hybrids() -> Iterator[Hybrid]:
            for number, (_, feeds) in enumerate(self._samples(), 1):
                self._progress(f"Checking the nodes to keep on sample {number:,} of {verdict.samples:,}")
                yield hybrid_on(feeds, deadline)

        return kept_on_all(result, hybrids, self._criterion, deadline)


def _noted(diagnosis: Diagnosis, note: str) -> Diagnosis:
    return replace(diagnosis, notes=(*diagnosis.notes, note))


def _folded(program: Program, deadline: Deadline) -> Program:
    def check_time(_: Call) -> None:
        deadline.check()

    return precompute(program, check_time)


def _flat(program: Program, feeds: Feeds, deadline: Deadline) -> Program:
    """A program that computes the same on these feeds, with as many of its tensors in view as can be."""
    opened = with_unrolled_loops(with_taken_branches(program, feeds), feeds)
    # A subgraph's own constant nodes can be folded only once they are out of it.
    return with_float_results(_folded(opened, deadline))


def _is_same_comparison(one: Diagnosis, other: Diagnosis) -> bool:
    """Whether both found the same errors on the same sample, up to what varies between a backend's runs."""
    if one.sample != other.sample or len(one.outputs) != len(other.outputs):
        return False
    pairs = zip(one.outputs, other.outputs, strict=True)
    return all(a.name == b.name and math.isclose(a.relative_l2, b.relative_l2, rel_tol=1e-4) for a, b in pairs)


def _expected(reference: Program | Path, sample: str, feeds: Feeds) -> dict[str, Array]:
    """The right outputs for a sample: the reference model's, or those saved in a file or a folder."""
    if isinstance(reference, Program):
        return named_arrays(reference.outputs, run_reference(reference, _feeds_for(reference, feeds)))
    if Path(sample).suffix.lower().startswith(f"{LINES_SUFFIX}:"):
        raise UsageError("Lines of text have no saved outputs. Give the reference as a model.")
    path = reference / Path(sample).with_suffix(".npz") if reference.is_dir() and sample else reference
    if not (arrays := read_arrays(path)):
        raise UsageError(f"{path} holds no outputs.")
    return arrays


def _feeds_for(reference: Program, feeds: Feeds) -> Feeds:
    if reference.model is None or (shared := shared_feeds(reference.model, feeds)) is None:
        raise UsageError("The reference does not take this model's inputs. Compare them with `onnxscope diff`.")
    return shared
