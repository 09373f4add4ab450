"""The Python front: a model with its steps, inputs and results. Each method calls the workflow that does the work."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from onnxscope.engine import workflows
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.program import Value
from onnxscope.engine.profile.reports import capture as capture_files
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import CostEstimate, RunOptions, Tuned
from onnxscope.engine.records.captures import Capture, NamedProfile, ReportFormat
from onnxscope.engine.records.comparisons import Comparison, Gate
from onnxscope.engine.records.differences import ModelDiff
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.faults import Reference
from onnxscope.engine.records.generation import (
    DEFAULT_TOKENS,
    GENERATION_DEFAULTS,
    Generation,
    GenerationRequest,
    NewToken,
)
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo
from onnxscope.engine.records.inputs import InputInfo, InputOptions
from onnxscope.engine.records.measuring import (
    COMPARE_DEFAULTS,
    DIAGNOSIS_SECONDS,
    PROFILE_DEFAULTS,
    REDUCTION_SECONDS,
    MeasureOptions,
    ReportProgress,
)
from onnxscope.engine.records.profile import PlacementReport, Profile, Sweep
from onnxscope.engine.records.quantization import QUANTIZE_SECONDS, Goal, Quantization, QuantizeRequest
from onnxscope.engine.records.reduction import Reduction
from onnxscope.engine.records.steps import ExportReport, Gain, OptionValue, PassChoice, StepInfo, Target, Verification
from onnxscope.engine.text.accuracy import describe_diagnosis
from onnxscope.engine.text.requirements import parse_requirements
from onnxscope.engine.workflows.budgets import with_budget
from onnxscope.engine.workflows.workspace import StepContext, Workspace

FilePath = str | os.PathLike[str]

_log = logging.getLogger("onnxscope")

_AUTOMATIC = RunOptions()
_GENERATED = InputOptions()


def check_budgets(
    comparison: Comparison,
    budgets: Sequence[str] = (),
    *,
    tolerance: float | None = None,
    allow_different: bool = False,
    same_tokens: bool = False,
) -> Gate:
    """Holds a comparison against budgets written as for --max-increase, and its outputs against a tolerance."""
    return workflows.check_budgets(
        comparison, budgets, tolerance=tolerance, allow_different=allow_different, same_tokens=same_tokens
    )


def read_capture(path: FilePath) -> Capture:
    """Reads a capture: a model's summary, its inputs, and its steps with their verdicts and measurements."""
    return capture_files.read_capture(Path(path))


class Document:
    """An open model. `step` always counts from the original at 0, and defaults to the latest."""

    def __init__(self, path: FilePath, *, keep_initializer_inputs: bool = False) -> None:
        """Loads a model. With `keep_initializer_inputs`, weights that are listed as inputs stay inputs."""
        self._workspace = Workspace(Path(path), keep_initializer_inputs)
        self.info: ModelInfo = self._workspace.info

    @property
    def steps(self) -> tuple[StepInfo, ...]:
        """The steps so far, with the verdicts of those that have been verified on the current inputs."""
        checker = self._workspace.checker
        return tuple(replace(step.info, verification=checker.known_verdict(step)) for step in self._workspace.steps)

    @property
    def inputs(self) -> tuple[InputInfo, ...]:
        """The inputs in use."""
        return self._workspace.at().inputs

    def set_inputs(self, options: InputOptions = _GENERATED, *, arrays: Mapping[str, Value] | None = None) -> None:
        """Chooses the inputs. Those that neither `arrays` nor the options give are generated."""
        self._workspace.set_inputs(options, arrays)

    def apply(self, /, name: str, **options: OptionValue) -> StepInfo:
        """Adds the step that this pass makes of the latest one."""
        return self._workspace.apply(PassChoice(name, options)).step.info

    def optimize(
        self,
        passes: str = "default",
        settings: Sequence[str] = (),
        *,
        verify: bool = True,
        tolerance: float | None = None,
        progress: ReportProgress = _log.debug,
        require: str | Sequence[str] = (),
        samples: FilePath | None = None,
    ) -> tuple[StepInfo, ...]:
        """Adds a verified step for each pass of a pipeline, and stops after one that fails.

        `passes` and `settings` are written as for the command line's --passes and --set. Lossy passes are calibrated
        on `samples`, and held to `require` instead of the tolerance. The others are checked on one sample.
        """
        choices = workflows.choose_passes(passes, settings)
        choices = with_budget(choices, parse_requirements(require), self._with_samples(samples))
        return workflows.optimize_step(self._workspace.at(-1, progress), choices, verify, tolerance)

    def quantize(
        self,
        samples: FilePath | None = None,
        options: RunOptions = _AUTOMATIC,
        *,
        require: str | Sequence[str] = (),
        goal: Goal = "latency",
        seconds: float = QUANTIZE_SECONDS,
        reduce_range: bool = False,
        progress: ReportProgress = _log.debug,
    ) -> Quantization:
        """Searches for the fastest or the smallest model that meets the requirement, and adds its steps.

        If only the original meets it, no step is added, and the result's `best` is None.
        """
        request = QuantizeRequest(
            inputs=self._with_samples(samples),
            requirements=parse_requirements(require),
            goal=goal,
            seconds=seconds,
            running=options,
            reduce_range=reduce_range,
        )
        return workflows.quantize_step(self._workspace.at(-1, progress), request)

    def _with_samples(self, samples: FilePath | None) -> InputOptions | None:
        return None if samples is None else self._workspace.feeder.options.with_samples(os.fspath(samples))

    def edit(self, /, edit: str, *, verify: bool = True, **options: OptionValue) -> StepInfo:
        """Adds the step that this edit makes of the latest one, with its verdict. A refused edit adds nothing."""
        return workflows.edit_step(self._workspace.at(), PassChoice(edit, options), verify)

    def set_weight(self, name: str, values: Array, *, verify: bool = True) -> StepInfo:
        """The edit set-weight, with values from memory."""
        return workflows.replace_weight(self._workspace.at(), name, values, verify)

    def save_recipe(self, path: FilePath, *, step: int = -1) -> None:
        """Saves the passes and edits up to the step, to replay them on another model."""
        workflows.save_recipe(self._workspace.at(step), Path(path))

    def replay(
        self,
        path: FilePath,
        *,
        verify: bool = True,
        tolerance: float | None = None,
        require: str | Sequence[str] = (),
        samples: FilePath | None = None,
    ) -> tuple[StepInfo, ...]:
        """Adds a recipe's steps, and stops after one that fails. If any no longer applies, it adds none.

        `require` and `samples` take the place of those that its lossy steps were saved with.
        """
        requirements = parse_requirements(require)
        inputs = self._with_samples(samples)
        return workflows.replay_recipe(self._workspace.at(), Path(path), verify, tolerance, requirements, inputs)

    def back(self) -> None:
        """Drops the latest step."""
        if len(self._workspace.steps) == 1:
            raise UsageError("No pass has been applied.")
        self._workspace.keep_steps(len(self._workspace.steps) - 1)

    def graph(self, *, step: int = -1, shapes: bool = True, actual_shapes: bool = False) -> GraphSnapshot:
        """The step's nodes and tensors, with those of its subgraphs and function calls.

        Shapes are symbolic, or with `actual_shapes` those at the current inputs.
        """
        return workflows.step_graph(self._workspace.at(step), shapes, actual_shapes)

    def run(self, options: RunOptions = _AUTOMATIC, *, step: int = -1) -> dict[str, Array]:
        """The outputs by name and in order, with a sequence's items as NAME.0, NAME.1, …"""
        return workflows.run_step(self._workspace.at(step), options)

    def profile(
        self,
        options: RunOptions = _AUTOMATIC,
        *,
        step: int = -1,
        warmup: int = PROFILE_DEFAULTS.warmup,
        runs: int | None = None,
        seconds: float = PROFILE_DEFAULTS.seconds,
        progress: ReportProgress = _log.debug,
    ) -> Profile:
        """Measures the step. Without `runs`, it runs until the median is stable or `seconds` have passed."""
        measuring = MeasureOptions(warmup=warmup, runs=runs, seconds=seconds)
        return workflows.profile_step(self._workspace.at(step, progress), options, measuring)

    def generate(
        self,
        options: RunOptions = _AUTOMATIC,
        *,
        prompt: str | None = None,
        chat: str | None = None,
        context: int | None = None,
        tokens: int = DEFAULT_TOKENS,
        inputs: InputOptions = _GENERATED,
        step: int = -1,
        runs: int | None = None,
        seconds: float = GENERATION_DEFAULTS.seconds,
        tune: bool = False,
        on_token: Callable[[NewToken], None] | None = None,
        progress: ReportProgress = _log.debug,
    ) -> Generation:
        """Generates greedily with a language model, from a `prompt`, a `chat` message or a made-up `context`.

        `inputs` are for its encoder. `runs` and `seconds` say how often the first token is timed. With `tune`, the
        kernels are first autotuned at the shapes of each phase.
        """
        request = GenerationRequest(prompt=prompt, chat=chat, context=context, tokens=tokens, inputs=inputs)
        measuring = MeasureOptions(warmup=0, runs=runs, seconds=seconds)
        if tune:
            workflows.tune_generation(self._workspace.at(step, progress), request, options)
        return workflows.generate_step(self._workspace.at(step, progress), request, options, measuring, on_token)

    def import_ort_profile(self, path: FilePath, options: RunOptions = _AUTOMATIC, *, step: int = -1) -> Profile:
        """Reads a profile that ONNX Runtime wrote for this step. FLOPs are those of the current inputs' shapes."""
        return workflows.import_ort_profile(self._workspace.at(step), Path(path), options)

    def sweep(
        self,
        dimension: str,
        sizes: Sequence[int],
        options: RunOptions = _AUTOMATIC,
        *,
        step: int = -1,
        warmup: int = PROFILE_DEFAULTS.warmup,
        runs: int | None = None,
        seconds: float = PROFILE_DEFAULTS.seconds,
        progress: ReportProgress = _log.debug,
    ) -> Sweep:
        """Latency and memory at each size of a dynamic dimension. Inputs that change shape are generated."""
        measuring = MeasureOptions(warmup=warmup, runs=runs, seconds=seconds)
        return workflows.sweep_step(self._workspace.at(step, progress), dimension, sizes, options, measuring)

    def compare(
        self,
        baseline: "Document | FilePath",
        options: RunOptions = _AUTOMATIC,
        *,
        tolerance: float | None = None,
        warmup: int = COMPARE_DEFAULTS.warmup,
        runs: int | None = None,
        seconds: float = COMPARE_DEFAULTS.seconds,
        progress: ReportProgress = _log.debug,
        require: str | Iterable[str] = (),
        samples: FilePath | None = None,
    ) -> Comparison:
        """Measures the latest steps of both with their runs interleaved, on the baseline's inputs where they fit.

        The baseline may also be the path of a capture, whose latest profile this step is then compared with.
        `require`, as in "kl=0.1", is measured on the `samples`, and `check_budgets` holds the result against it.
        """
        measuring = MeasureOptions(warmup=warmup, runs=runs, seconds=seconds)
        candidate = self._workspace.at(-1, progress)
        requirements = parse_requirements(require)
        if not isinstance(baseline, Document):
            if requirements or samples:
                raise UsageError("A requirement and samples need two models. A capture holds no outputs.")
            return workflows.compare_with_capture(candidate, Path(baseline), options, measuring)
        source = Path(samples) if samples else None
        return workflows.compare_steps(
            candidate, baseline._workspace.at(), options, measuring, tolerance, requirements, source
        )

    def compare_generations(
        self,
        baseline: "Document",
        options: RunOptions = _AUTOMATIC,
        *,
        prompt: str | None = None,
        chat: str | None = None,
        context: int | None = None,
        tokens: int = DEFAULT_TOKENS,
        inputs: InputOptions = _GENERATED,
        runs: int | None = None,
        seconds: float = COMPARE_DEFAULTS.seconds,
        progress: ReportProgress = _log.debug,
    ) -> Comparison:
        """Generates with the latest steps of both, interleaved token by token, and finds the first that differs."""
        request = GenerationRequest(prompt=prompt, chat=chat, context=context, tokens=tokens, inputs=inputs)
        measuring = MeasureOptions(warmup=0, runs=runs, seconds=seconds)
        candidate = self._workspace.at(-1, progress)
        return workflows.compare_generating(candidate, baseline._workspace.at(), request, options, measuring)

    def capture(
        self,
        path: FilePath,
        profiles: Iterable[Profile] = (),
        sweep: Sweep | None = None,
        *,
        generations: Iterable[Generation] = (),
    ) -> None:
        """Saves the graph, log and verdict of every step, with these profiles and generations, and a sweep."""
        workflows.save_capture(self._workspace.at(), Path(path), tuple(profiles), sweep, tuple(generations))

    def report(
        self, path: FilePath, profile: Profile, sweep: Sweep | None = None, *, kind: ReportFormat = "html"
    ) -> None:
        """Writes a profile as an HTML report, a Chrome trace, CSV or JSON."""
        if kind not in get_args(ReportFormat):
            raise UsageError(f"A report's kind is one of {', '.join(get_args(ReportFormat))}, not '{kind}'.")
        step = workflows.find_profiled_step(self._workspace.at(), profile) if kind == "html" else None
        named = NamedProfile(Path(self.info.path).name, profile, self.info.size_bytes, sweep, step)
        workflows.write_report(named, kind, Path(path))

    def tune(
        self, options: RunOptions = _AUTOMATIC, *, step: int = -1, progress: ReportProgress = _log.debug
    ) -> tuple[Tuned, ...]:
        """Autotunes the kernels at this step's shapes. Later runs on this adapter and driver use the winners."""
        return workflows.tune_step(self._workspace.at(step, progress), options)

    def forecast(self, *, step: int = -1, adapter: str | None = None, by_node: bool = False) -> CostEstimate:
        """Estimates the FLOPs of a run and finds the nodes that would leave the GPU, without running."""
        return workflows.estimate_cost(self._workspace.at(step), adapter, by_node)

    def placement(
        self, options: RunOptions, *, step: int = -1, progress: ReportProgress = _log.debug
    ) -> PlacementReport:
        """Finds each node's execution provider, and the verified passes that would leave less to the CPU."""
        return workflows.place_step(self._workspace.at(step, progress), options)

    def tensor(self, name: str, options: RunOptions = _AUTOMATIC, *, step: int = -1) -> Value:
        """Any weight, input or intermediate value. One in a subgraph comes from NumPy, and from the last iteration."""
        return workflows.fetch_value(self._workspace.at(step), name, options)

    def errors(self, options: RunOptions = _AUTOMATIC, *, step: int = -1) -> dict[str, float]:
        """By node, how far its results on this backend lie from those of the original on NumPy."""
        return workflows.node_errors(self._workspace.at(step), options)

    def cut(self, nodes: Iterable[str], path: FilePath, *, step: int = -1) -> Path:
        """Writes these nodes as a model of their own. Returns the .npz beside it that holds what they were fed."""
        return workflows.cut_nodes(self._workspace.at(step), nodes, Path(path))

    def match(self, baseline: "Document", *, step: int = -1) -> tuple[ModelDiff, dict[str, str]]:
        """How this differs from the baseline's latest step, and the name here of each of its nodes that has a match."""
        return workflows.match_steps(self._workspace.at(step), baseline._workspace.at())

    def gain(
        self,
        options: RunOptions = _AUTOMATIC,
        *,
        step: int = -1,
        warmup: int = PROFILE_DEFAULTS.warmup,
        runs: int | None = None,
        seconds: float = PROFILE_DEFAULTS.seconds,
    ) -> Gain:
        """What the step's pass changes in latency, dispatches and peak memory."""
        measuring = MeasureOptions(warmup=warmup, runs=runs, seconds=seconds)
        return workflows.measure_gain(self._workspace.at(step), options, measuring)

    def verify(
        self,
        options: RunOptions | None = None,
        *,
        step: int = -1,
        tolerance: float | None = None,
        reference: Reference = "numpy",
        seconds: float = DIAGNOSIS_SECONDS,
        progress: ReportProgress = _log.debug,
    ) -> Verification:
        """Compares the outputs with the original's. With `options`, the step runs on that backend, node by node.

        The original runs on the `reference`. The search for the nodes that a backend gets wrong ends after `seconds`.
        """
        return workflows.verify_step(self._workspace.at(step, progress), options, tolerance, reference, seconds)

    def reduce(
        self,
        folder: FilePath,
        options: RunOptions,
        *,
        step: int = -1,
        tolerance: float | None = None,
        reference: Reference = "numpy",
        seconds: float = REDUCTION_SECONDS,
        progress: ReportProgress = _log.debug,
    ) -> Reduction:
        """Writes the fewest nodes that this backend gets wrong, with their inputs and a script that shows the fault."""
        context = self._workspace.at(step, progress)
        return workflows.reduce_step(context, Path(folder), options, reference, tolerance, seconds)

    def diagnose(
        self,
        reference: "Document | FilePath | None" = None,
        options: RunOptions | None = None,
        *,
        step: int = -1,
        samples: FilePath | None = None,
        tolerance: float | None = None,
        seconds: float = DIAGNOSIS_SECONDS,
        progress: ReportProgress = _log.debug,
        resume: Diagnosis | None = None,
        require: str | Iterable[str] = (),
    ) -> Diagnosis:
        """Ranks the nodes that cost accuracy against another document, against saved outputs, or the original.

        With `resume`, an earlier result of the same call that ran out of time, it goes on where that one stopped.
        `require`, as in "kl=0.1", takes the place of the default tolerance. `progress` is told the verdict first.
        """
        context = self._workspace.at(step, progress)
        against: StepContext | Path = context.reference
        if isinstance(reference, Document):
            against = reference._workspace.at()
        elif reference:
            against = Path(reference)
        folder = Path(samples) if samples else None
        requirements = parse_requirements(require)

        def tell(verdict: Diagnosis) -> None:
            progress(describe_diagnosis(verdict))

        return workflows.diagnose_step(
            context, against, options, folder, tolerance, seconds, resume, requirements, tell
        )

    def export(
        self,
        path: FilePath,
        *,
        step: int = -1,
        target: Target = "standard",
        verify: bool = True,
        tolerance: float | None = None,
    ) -> ExportReport:
        """Writes the step, unless a step on the way or the file as read back fails verification."""
        return workflows.export_step(self._workspace.at(step), Path(path), target, verify=verify, tolerance=tolerance)
