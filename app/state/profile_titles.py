"""Names each kept profile for Compare: by its step, or by how its pipeline or inputs differ from the current ones."""

from collections.abc import Sequence

from onnxscope.app.state.archive import Archive, GraphResults
from onnxscope.app.state.backends import BackendKey, describe_strategy
from onnxscope.app.state.results import Results
from onnxscope.app.state.steps import Steps
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.inputs import describe_input_shape
from onnxscope.engine.text.pass_options import flat_options
from onnxscope.engine.text.profile import describe_profile_device
from onnxscope.engine.text.wording import listed


def profile_titles(archive: Archive, steps: Steps, passes: Sequence[PassChoice]) -> dict[Results, str]:
    """The titles of the results with a profile or a generation: the current steps' in order, then the others."""
    titles: dict[Results, str] = {}
    for number, step in enumerate(steps):
        for backend, results in step.results.items():
            if results.shown_profile and results not in titles:
                titles[results] = f"Step {number}, {step.info.name}: {_device(results.shown_profile, backend)}"
    digests = list(dict.fromkeys(graph.inputs.digest for graph in archive))
    for graph in archive:
        for backend, results in graph.by_backend.items():
            if not results.shown_profile or results in titles:
                continue
            title = _pipeline(graph, steps, passes)
            if graph.inputs.digest != archive.inputs.digest:
                shapes = listed([f"{each.name} {describe_input_shape(each)}" for each in graph.inputs.infos], 1)
                title = f"other inputs {digests.index(graph.inputs.digest) + 1} ({shapes}), {title}"
            titles[results] = f"{title[0].upper()}{title[1:]}: {_device(results.shown_profile, backend)}"
    return titles


def _device(profile: Profile, backend: BackendKey) -> str:
    strategy = describe_strategy(backend) if isinstance(backend, RunOptions) else ""
    return f"{describe_profile_device(profile)}{strategy}"


def _pipeline(graph: GraphResults, steps: Steps, passes: Sequence[PassChoice]) -> str:
    """How the passes that made a graph differ from the current ones, such as "without fold-bn, up to fuse-conv"."""
    if not graph.effective:
        return "original"
    last = graph.effective[-1]
    extra = [choice for choice in graph.effective if choice not in passes]
    shared = [number for number, choice in enumerate(passes, 1) if choice in graph.effective]
    idle = {number for number, step in enumerate(steps) if not step.info.rewrites}
    own = [choice for number, choice in enumerate(passes[: max(shared, default=0)], 1) if number not in idle]
    names = {choice.name for choice in graph.passes}
    missing = [choice.name for choice in own if choice.name not in names]
    parts = []
    if extra:
        parts.append(f"with {listed([_with_options(choice, passes) for choice in extra], 3)}")
    if missing:
        parts.append(f"without {listed(missing, 3)}")
    if not parts and [choice for choice in own if choice in graph.effective] != list(graph.effective):
        parts.append("in another order")
    return ", ".join([*parts, f"up to {last.name}"])


def _with_options(choice: PassChoice, passes: Sequence[PassChoice]) -> str:
    if choice.options:
        settings = ", ".join(f"{name}={value}" for name, value in flat_options(choice.options).items())
        return f"{choice.name} ({settings})"
    if any(each.name == choice.name for each in passes):
        return f"{choice.name} (default options)"
    return choice.name
