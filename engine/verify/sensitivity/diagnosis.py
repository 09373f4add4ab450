"""Checks a model against a reference model or saved outputs, over samples, and finds its sensitive nodes."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.array_files import read_arrays
from onnxscope.engine.inputs.feeds import Feeds, shared_feeds
from onnxscope.engine.ops.precompute import precompute
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.errors import UnsupportedError, UsageError
from onnxscope.engine.records.steps import OutputError
from onnxscope.engine.verify.metrics import compare_between_models, default_tolerance, named_arrays, paired_names
from onnxscope.engine.verify.sensitivity.branches import with_taken_branches
from onnxscope.engine.verify.sensitivity.hybrid import Hybrid
from onnxscope.engine.verify.sensitivity.ranking import Ranking
from onnxscope.engine.verify.streaming import RunProgram, run_reference

_GENERATED = "The inputs were generated. Noise can hide what real data would show, so check again with real samples."
_NO_LIST = "No list of nodes to keep was found that meets the tolerance on every sample."
_UNCHECKED = "Time ran out while the list to keep was checked, so some samples may still miss the tolerance."
_NEEDS_INPUTS = "Saved outputs hold only for the inputs that made them. Give those too."
_OTHER_COMPARISON = "The diagnosis to continue was of other models, samples or backends. Start a new one."
_NEEDS_MODEL = "Saved outputs cannot tell which nodes are at fault. A model can."


@dataclass(frozen=True)
class _SampleResult:
    """How the outputs on one sample compare with the reference's."""

    sample: str
    feeds: Feeds
    errors: tuple[OutputError, ...]

    @property
    def failed(self) -> bool:
        return not all(each.passed for each in self.errors)

    @property
    def severity(self) -> tuple[bool, float]:
        """Orders samples from the best to the worst."""
        return self.failed, max((each.error for each in self.errors), default=0.0)


def diagnose(
    candidate: Program,
    reference: Program | Path,
    samples: Callable[[], Iterable[tuple[str, Feeds]]],
    run: RunProgram,
    tolerance: float | None,
    seconds: float,
    progress: Callable[[str], None],
    resume: Diagnosis | None = None,
) -> Diagnosis:
    """Gives a verdict on the worst sample, and ranks the nodes by their share in its error.

    The verdict is of `run`. The ranking is always made on NumPy, which can mix the two models.
    It runs none of the ablations that `resume`, an earlier diagnosis of the same comparison, has run.
    """
    worst = None
    count = 0
    generated = False
    for name, feeds in samples():
        count += 1
        progress(f"Running sample {count}")
        if tolerance is None:
            tolerance = default_tolerance(candidate, feeds.values)
        got = named_arrays(candidate.outputs, run(candidate, feeds))
        want = _expected(reference, name, feeds)
        outcome = _SampleResult(name, feeds, compare_between_models(got, want, tolerance))
        if worst is None or outcome.severity > worst.severity:
            worst = outcome
        generated = generated or feeds.generated
    assert worst is not None
    assert tolerance is not None
    result = Diagnosis(
        verdict="failed" if worst.failed else "passed",
        generated_inputs=generated,
        outputs=worst.errors,
        sample=worst.sample,
        samples=count,
        relative_l2=max((each.relative_l2 for each in worst.errors), default=0.0),
        notes=(_GENERATED,) if generated else (),
    )
    if resume is not None and not _is_same_comparison(resume, result):
        raise UsageError(_OTHER_COMPARISON)
    if isinstance(reference, Path):
        return replace(result, notes=(_NEEDS_INPUTS, _NEEDS_MODEL) if generated else (_NEEDS_MODEL,))
    if not result.error:
        return result
    progress("Pairing the tensors")
    ends = paired_names(candidate.inputs, reference.inputs) | paired_names(candidate.outputs, reference.outputs)
    if not set(candidate.inputs) <= ends.keys():
        return replace(result, notes=(*result.notes, "The models' inputs differ, so their tensors cannot be paired."))

    def hybrid_on(feeds: Feeds) -> Hybrid:
        both = _feeds_for(reference, feeds), feeds
        # A branch's own constant nodes can be folded only once it is out of its If.
        old, new = (precompute(with_taken_branches(*side)) for side in zip(folded, both, strict=True))
        return Hybrid(old, new, both, ends)

    try:
        folded = precompute(reference), precompute(candidate)
        hybrid = hybrid_on(worst.feeds)
    except UnsupportedError as error:
        return replace(result, notes=(*result.notes, f"The nodes cannot be ranked, which needs NumPy: {error}"))
    if not hybrid.score((), tolerance).error:
        return replace(result, notes=(*result.notes, "On NumPy their tensor outputs agree, so no node is ranked."))
    result = Ranking(hybrid, tolerance, seconds, progress, resume.culprits if resume else ()).fill(result)
    if count == 1 or not result.keep:
        return result
    progress("Checking the nodes to keep on every sample")
    return _kept_on_all(result, lambda: (hybrid_on(feeds) for _, feeds in samples()), tolerance, seconds)


def _is_same_comparison(one: Diagnosis, other: Diagnosis) -> bool:
    """Whether both found the same errors on the same sample, up to what varies between a backend's runs."""
    if one.sample != other.sample or len(one.outputs) != len(other.outputs):
        return False
    pairs = zip(one.outputs, other.outputs, strict=True)
    return all(a.name == b.name and math.isclose(a.relative_l2, b.relative_l2, rel_tol=1e-4) for a, b in pairs)


def _kept_on_all(
    found: Diagnosis, hybrids: Callable[[], Iterator[Hybrid]], tolerance: float, seconds: float
) -> Diagnosis:
    """Adds what each failing sample needs to the worst one's list, until a whole round of the samples adds nothing."""
    deadline = time.perf_counter() + seconds
    keep = dict.fromkeys(found.keep or ())
    settled = False
    while not settled:
        settled = True
        for hybrid in hybrids():
            left = deadline - time.perf_counter()
            if left <= 0:
                return replace(found, keep=tuple(keep), notes=(*found.notes, _UNCHECKED))
            if hybrid.passes_with(keep, tolerance):
                continue
            settled = False
            own = Ranking(hybrid, tolerance, left / 2, lambda _: None).fill(found)
            # Errors that cancelled can stop doing so, and then its own list is not enough.
            for nodes in (own.keep or (), *(each.nodes for each in own.culprits)):
                keep |= dict.fromkeys(nodes)
                if hybrid.passes_with(keep, tolerance):
                    break
            else:
                return replace(found, keep=None, notes=(*found.notes, _NO_LIST))
    return replace(found, keep=tuple(keep))


def _expected(reference: Program | Path, sample: str, feeds: Feeds) -> dict[str, Array]:
    """The right outputs for a sample: the reference model's, or those saved in a file or a folder."""
    if isinstance(reference, Program):
        return named_arrays(reference.outputs, run_reference(reference, _feeds_for(reference, feeds)))
    path = reference / Path(sample).with_suffix(".npz") if reference.is_dir() and sample else reference
    if not (arrays := read_arrays(path)):
        raise UsageError(f"{path} holds no outputs.")
    return arrays


def _feeds_for(reference: Program, feeds: Feeds) -> Feeds:
    if reference.model is None or (shared := shared_feeds(reference.model, feeds)) is None:
        raise UsageError("The reference does not take this model's inputs. Compare them with `onnxscope diff`.")
    return shared
