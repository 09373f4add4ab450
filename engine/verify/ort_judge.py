"""ONNX Runtime as a second judge: it runs an exported file beside the original.

Our engine may share a mistake with a rewrite, or accept a file that no other runtime loads.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxscope.engine.backends.onnxruntime.backend import OrtBackend
from onnxscope.engine.backends.onnxruntime.isolated import Outcome, Request, is_installed, run_isolated
from onnxscope.engine.graph.forms import form_for
from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.save import save
from onnxscope.engine.graph.scratch import ScratchFolder
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.graph.summary import weights_of
from onnxscope.engine.graph.values import Array, stored_bytes
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.inputs.variations import Variation
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.ops.maps import as_dicts
from onnxscope.engine.ops.program import Value
from onnxscope.engine.records.errors import OnnxscopeError
from onnxscope.engine.records.steps import OutputError, Verdict, Verification
from onnxscope.engine.verify.cases import plain_inputs
from onnxscope.engine.verify.metrics import compare_all, named_arrays
from onnxscope.engine.verify.random_values import random_outputs, random_outputs_note
from onnxscope.engine.verify.rounding import is_within_rounding
from onnxscope.engine.verify.verifier import Verifier, join_notes

# Only a hang should take this long: the sum of this, and a multiple of what our slower engine took.
_BASE_SECONDS = 120
_TIMES_OUR_ENGINE = 10
# Above this, ONNX Runtime's own copies of the weights would set the peak memory of an export.
_LARGE_MODEL_BYTES = 128 * 2**20
_SEVERITY: tuple[Verdict, ...] = ("unverified", "passed", "inconclusive", "failed")

# Takes the original's outputs. Gives those that an edited file must still have, by new name, each with its old name.
KeptOutputs = Callable[[dict[str, Value]], dict[str, tuple[str, Value]]]


class OrtJudge:
    """Judges files against one original. It keeps the original's outputs."""

    def __init__(self, verifier: Verifier, source: Path | None, frozen: bool = False) -> None:
        """`source` is the original's own file, if that still holds it."""
        self._verifier = verifier
        self._source = source
        cases = verifier.cases
        self._cases = [] if isinstance(cases, OnnxscopeError) else cases.natural
        self._is_over_limit = isinstance(cases, OnnxscopeError) and cases.is_over_limit
        inputs = [Variation(case.description, case.feeds) for case in self._cases]
        inputs = inputs or plain_inputs(verifier.model, verifier.feeds)
        self._inputs = [each for each in inputs if not frozen or _shapes(each.feeds) == _shapes(verifier.feeds)]
        self._seconds = _BASE_SECONDS + _TIMES_OUR_ENGINE * (0 if isinstance(cases, OnnxscopeError) else cases.seconds)
        self._is_large = sum(map(stored_bytes, weights_of(verifier.model))) > _LARGE_MODEL_BYTES
        self._random = random_outputs(verifier.original)
        self._originals: dict[bool, list[Outcome]] = {}

    def add_verdict(self, ours: Verification, candidate: Path | ir.Model) -> Verification:
        """The verdict on a file or a model, with this judge's opinion added."""
        if ours.verdict == "failed" or self._is_over_limit or not is_installed():
            return ours
        with _as_binary_file(candidate) as path:
            return with_opinion(ours, self.judge(path))

    def judge_edited(self, path: Path, feeds: Feeds, kept: KeptOutputs) -> Verification:
        """The verdict on a file with other inputs or outputs than the original, for the chosen inputs alone."""
        if self._is_over_limit:
            return Verification("unverified", feeds.generated)
        self._inputs = self._inputs[:1]
        values = {info.name: as_dicts(value) for info, value in zip(feeds.infos, feeds.values, strict=True)}
        result = Verification("unverified", feeds.generated)
        with _as_binary_file(path) as file:
            # Its optimizations may depend on which tensors are outputs, so a difference must show without them too.
            for optimized in (True, False):
                (got,) = run_isolated(Request(str(file), [values], optimized, self._is_large), self._seconds)
                (want,) = self._original(optimized)
                result = self._compare_edited(got, want, kept)
                if result.verdict == "passed" or (isinstance(got, str) and result.verdict == "failed"):
                    break
        return result

    def _compare_edited(self, got: Outcome, want: Outcome, kept: KeptOutputs) -> Verification:
        result = Verification("unverified", self._verifier.feeds.generated)
        if isinstance(got, str) and isinstance(want, str):
            return replace(result, note=f"ONNX Runtime runs neither the original nor the export ({got})")
        if isinstance(got, str):
            failure = OutputError("", math.inf, math.inf, 0.0, self._verifier.tolerance, got, wrong_shape=True)
            note = f"ONNX Runtime runs the original, but not the export: {got}"
            return replace(result, verdict="failed", outputs=(failure,), note=note, judges=(OrtBackend.name,))
        pairs = {} if isinstance(want, str) else kept(want)
        expected = {name: value for name, (old_name, value) in pairs.items() if old_name not in self._random}
        if not expected:
            return replace(result, verdict="passed", note="ONNX Runtime runs the export")
        names = tuple(expected)
        actual = named_arrays(names, [got[name] for name in names])
        right = named_arrays(names, list(expected.values()))
        errors = compare_all(actual, right, self._verifier.tolerance, self._verifier.packing)
        result = replace(result, verdict="passed", outputs=errors, shapes_checked=1, judges=(OrtBackend.name,))
        if failing := [each for each in errors if not each.passed]:
            old_names = {name: old_name for name, (old_name, _) in pairs.items()}
            failing = [replace(each, name=old_names.get(each.name, each.name)) for each in failing]
            verdict, note = self._explain(self._inputs[0], got, failing)
            return replace(result, verdict=verdict, note=note)
        return result

    def judge(self, path: Path) -> Verification:
        """This judge's own verdict. It runs both files as users do, with ONNX Runtime's graph optimizations."""
        optimized = not isinstance(self._original(optimized=True)[0], str)
        expected = self._original(optimized)
        if isinstance(expected[0], str):
            note = f"ONNX Runtime is no judge, as it cannot run the original ({expected[0]})"
            return Verification("unverified", self._verifier.feeds.generated, note=note)
        actual = self._run(path, optimized)
        result = self._compare(actual, expected)
        if result.verdict != "passed" and optimized:
            result = self._without_optimizations(result, path, actual)
        if self._random and result.verdict != "failed":
            result = replace(result, note=join_notes(result.note, random_outputs_note(self._random)))
        return result

    def _without_optimizations(self, result: Verification, path: Path, optimized: Sequence[Outcome]) -> Verification:
        """Looks again at a difference, which ONNX Runtime's optimizations may have put into the original."""
        truth = self._original(optimized=False)
        if isinstance(truth[0], str):
            return result
        against_truth = self._compare(optimized, truth)
        if against_truth.verdict == "passed":
            return against_truth
        plain = self._compare(self._run(path, optimized=False), truth)
        if plain.verdict == "failed":
            return plain
        runs_at_all = all(
            isinstance(got, dict) for got, want in zip(optimized, truth, strict=True) if isinstance(want, dict)
        )
        if runs_at_all and self._compare(self._original(optimized=True), truth).verdict != "passed":
            note = "ONNX Runtime judged without its graph optimizations, which change the original's results too"
            return replace(plain, note=join_notes(plain.note, note))
        return replace(result, note=join_notes(result.note, "that is so only with its graph optimizations on"))

    def _compare(self, actual: Sequence[Outcome], expected: Sequence[Outcome]) -> Verification:
        # Inputs that the original refuses are no case for this judge.
        runs = [
            (inputs, got, want)
            for inputs, got, want in zip(self._inputs, actual, expected, strict=True)
            if isinstance(want, dict)
        ]
        result = Verification(
            "passed",
            self._verifier.feeds.generated,
            shapes_checked=len({_shapes(inputs.feeds) for inputs, _, _ in runs}),
            judges=(OrtBackend.name,),
            cases=tuple(inputs.description for inputs, _, _ in runs[1:]),
        )
        for inputs, got, want in runs:
            errors = self._errors(got, want)
            failing = [each for each in errors if not each.passed]
            if failing:
                verdict, note = self._explain(inputs, got, failing)
                result = replace(
                    result, verdict=verdict, outputs=errors, note=note, generated_inputs=inputs.feeds.generated
                )
                if verdict == "failed":
                    break
            elif result.verdict == "passed" and max((each.error for each in errors), default=0) >= (result.error or 0):
                result = replace(result, outputs=errors)
        return result

    def _errors(self, got: Outcome, want: dict[str, Value]) -> tuple[OutputError, ...]:
        tolerance = self._verifier.tolerance
        if isinstance(got, str):
            return (OutputError(next(iter(want), ""), math.inf, math.inf, 0.0, tolerance, got, wrong_shape=True),)
        return compare_all(self._comparable(got), self._comparable(want), tolerance, self._verifier.packing)

    def _comparable(self, outputs: dict[str, Value]) -> dict[str, Array]:
        """The outputs as arrays. A random one becomes zeros of its type and rank, as each session draws its own."""
        arrays: dict[str, Array] = {}
        for name, value in outputs.items():
            for item, array in named_arrays((name,), [value]).items():
                arrays[item] = np.zeros((1,) * array.ndim, array.dtype) if name in self._random else array
        return arrays

    def _explain(self, inputs: Variation, got: Outcome, failing: Sequence[OutputError]) -> tuple[Verdict, str]:
        where = f" with {inputs.description}" if inputs.description else ""
        if isinstance(got, str):
            return "failed", f"ONNX Runtime runs the original{where}, but not the export: {got}"
        case = next((case for case in self._cases if case.feeds is inputs.feeds), None)
        if case and is_within_rounding(self._verifier.original, case, failing, self._verifier.packing):
            return "inconclusive", f"it differs on ONNX Runtime{where}, but rounding alone moves the original this much"
        problem = next((f" ({each.name}: {each.problem})" for each in failing if each.problem), "")
        return "failed", f"it differs from the original on ONNX Runtime{where}{problem}"

    def _original(self, optimized: bool) -> list[Outcome]:
        if optimized not in self._originals:
            outcomes = self._run(self._source, optimized) if self._source else None
            if outcomes is None or isinstance(outcomes[0], str):
                # We open files that it refuses, such as those in a text form or with unsorted nodes.
                outcomes = self._run_model(self._verifier.model, optimized)
            self._originals[optimized] = outcomes
        return self._originals[optimized]

    def judge_model(self, model: ir.Model) -> Verification:
        """`judge` for a model in memory."""
        with _saved(model) as path:
            return self.judge(path)

    def _run_model(self, model: ir.Model, optimized: bool) -> list[Outcome]:
        with _saved(model) as path:
            return self._run(path, optimized)

    def _run(self, path: Path, optimized: bool) -> list[Outcome]:
        names = self._verifier.original.inputs
        feeds = [dict(zip(names, map(as_dicts, each.feeds.values), strict=True)) for each in self._inputs]
        return run_isolated(Request(str(path), feeds, optimized, self._is_large), self._seconds)


def with_opinion(ours: Verification, theirs: Verification) -> Verification:
    """Our verdict with ONNX Runtime's added. The more severe of the two counts."""
    if theirs.verdict == "unverified" or not theirs.judges:
        return replace(ours, note=join_notes(ours.note, theirs.note))
    if ours.verdict == "unverified":
        return replace(theirs, note=join_notes(theirs.note, f"NumPy is no judge, as {ours.note}"))
    decisive = max(ours, theirs, key=lambda each: (_SEVERITY.index(each.verdict), each.error or 0))
    return replace(
        ours,
        verdict=decisive.verdict,
        outputs=decisive.outputs,
        generated_inputs=decisive.generated_inputs,
        note=join_notes(ours.note, theirs.note),
        judges=tuple(dict.fromkeys((*ours.judges, *theirs.judges))),
    )


@contextmanager
def _as_binary_file(candidate: Path | ir.Model) -> Iterator[Path]:
    """ONNX Runtime reads no text form, so it gets what the text says in binary."""
    if isinstance(candidate, Path) and form_for(candidate) == "protobuf":
        yield candidate
        return
    model = load(candidate, keep_initializer_inputs=True).model if isinstance(candidate, Path) else candidate
    with _saved(model) as path:
        yield path


@contextmanager
def _saved(model: ir.Model) -> Iterator[Path]:
    with ScratchFolder("onnxscope-") as folder, StagedFile(Path(folder) / "model.onnx") as staged:
        save(with_definitions(model), staged)
        yield staged.path


def _shapes(feeds: Feeds) -> tuple[tuple[int, ...], ...]:
    return tuple(info.shape for info in feeds.infos)
