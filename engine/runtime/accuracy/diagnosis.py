"""Holds a model against a reference model or saved outputs, over samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.errors import UnsupportedError, UsageError
from onnxscope.engine.records.inputs import InputOptions, is_sample
from onnxscope.engine.records.steps import OutputError
from onnxscope.engine.runtime.accuracy.hybrid import Hybrid
from onnxscope.engine.runtime.accuracy.ranking import Ranking
from onnxscope.engine.runtime.array_files import read_arrays
from onnxscope.engine.runtime.comparison import compare_between_models, default_tolerance, named_arrays, paired_names
from onnxscope.engine.runtime.divergence import Runner
from onnxscope.engine.runtime.inputs import Feeds, make_feeds, shared_feeds
from onnxscope.engine.runtime.verification import run_plainly

_GENERATED = "The inputs were generated. Noise can hide what real data would show, so check again with real samples."


@dataclass(frozen=True)
class _Outcome:
    sample: str
    feeds: Feeds
    errors: tuple[OutputError, ...]


def samples_in(model: ir.Model, folder: Path, options: InputOptions) -> Iterator[tuple[str, Feeds]]:
    """Each .npz file, picture and folder in it is one sample."""
    try:
        paths = sorted(each for each in folder.iterdir() if is_sample(each))
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}.") from error
    if not paths:
        raise UsageError(f"{folder} holds no samples, which are .npz files, pictures or folders.")
    return ((path.name, make_feeds(model, replace(options, sources=(*options.sources, str(path))))) for path in paths)


def diagnose(
    candidate: Program,
    reference: Program | Path,
    samples: Iterator[tuple[str, Feeds]],
    run: Runner,
    tolerance: float | None,
    seconds: float,
    progress: Callable[[str], None],
) -> Diagnosis:
    """The verdict is of `run`. The ranking is always made on NumPy, which can mix the two models."""
    worst, count, generated = None, 0, False
    for count, (name, feeds) in enumerate(samples, 1):
        progress(f"Running sample {count}")
        tolerance = default_tolerance(candidate, feeds.values) if tolerance is None else tolerance
        got = named_arrays(candidate.outputs, run(candidate, feeds))
        outcome = _Outcome(name, feeds, compare_between_models(got, _expected(reference, name, feeds), tolerance))
        worst, generated = max(filter(None, (worst, outcome)), key=_badness), generated or feeds.generated
    assert worst is not None
    assert tolerance is not None
    result = Diagnosis(
        "failed" if _badness(worst)[0] else "passed",
        generated,
        worst.errors,
        worst.sample,
        count,
        max((each.relative_l2 for each in worst.errors), default=0.0),
        notes=(_GENERATED,) * generated,
    )
    if isinstance(reference, Path):
        return replace(
            result, notes=(*result.notes, "Saved outputs cannot tell which nodes are at fault. A model can.")
        )
    if not result.error:
        return result
    progress("Pairing the tensors")
    both = _feeds_for(reference, worst.feeds), worst.feeds
    ends = paired_names(candidate.inputs, reference.inputs) | paired_names(candidate.outputs, reference.outputs)
    if not set(candidate.inputs) <= ends.keys():
        return replace(result, notes=(*result.notes, "The models' inputs differ, so their tensors cannot be paired."))
    try:
        hybrid = Hybrid(reference, candidate, both, ends)
    except UnsupportedError as error:
        return replace(result, notes=(*result.notes, f"The nodes cannot be ranked, which needs NumPy: {error}"))
    if not hybrid.errors((), tolerance)[0]:
        return replace(result, notes=(*result.notes, "On NumPy their tensor outputs agree, so no node is ranked."))
    return Ranking(hybrid, tolerance, seconds, progress).fill(result)


def _badness(outcome: _Outcome) -> tuple[bool, float]:
    return not all(each.passed for each in outcome.errors), max((each.error for each in outcome.errors), default=0.0)


def _expected(reference: Program | Path, sample: str, feeds: Feeds) -> dict[str, Array]:
    if isinstance(reference, Program):
        return named_arrays(reference.outputs, run_plainly(reference, _feeds_for(reference, feeds)))
    path = reference / Path(sample).with_suffix(".npz") if reference.is_dir() and sample else reference
    if not (arrays := read_arrays(path)):
        raise UsageError(f"{path} holds no outputs.")
    return arrays


def _feeds_for(reference: Program, feeds: Feeds) -> Feeds:
    if reference.model is None or (shared := shared_feeds(reference.model, feeds)) is None:
        raise UsageError("The reference does not take this model's inputs. Compare them with `onnxscope diff`.")
    return shared
