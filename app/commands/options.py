"""The options that several commands share."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, CallbackParam, Option
from typer import Context as Invocation

from onnxscope.engine.records.backends import BackendName, KernelFamily, Level, MemoryStrategy, RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.faults import Reference
from onnxscope.engine.records.generation import GENERATION_DEFAULTS
from onnxscope.engine.records.inputs import ChannelOrder, InputOptions
from onnxscope.engine.records.measuring import COMPARE_DEFAULTS, PROFILE_DEFAULTS, MeasureOptions
from onnxscope.engine.text.parsing import parse_numbers, parse_shape, parse_size
from onnxscope.engine.text.providers import parse_provider_options

# The panels of --help.
_INPUTS = "Inputs"
_PASSES = "Passes"
_RUNNING = "Running"
_MEASURING = "Measuring"
_GENERATING = "Generating"
_OUTPUT = "Output"
_ORT = "On ONNX Runtime"
_BROWSER = "In a browser"

Model = Annotated[
    Path, Argument(metavar="MODEL", help="An ONNX file, or a language model's folder.", show_default=False)
]
_Sources = Annotated[
    list[str] | None,
    Option(
        "--input",
        metavar="SOURCE",
        help="A file of arrays, an image, audio, CSV, JSON or raw bytes; or DIR, NAME=FILE or NAME=VALUE. Repeatable.",
        rich_help_panel=_INPUTS,
    ),
]
_Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="NAME=1x3x224x224", help="An input's shape. Repeatable.", rich_help_panel=_INPUTS),
]
_Dims = Annotated[
    list[str] | None,
    Option("--dim", metavar="NAME=SIZE", help="A named dimension's size. Repeatable.", rich_help_panel=_INPUTS),
]
_Seed = Annotated[
    int,
    Option("--seed", min=0, help="The random seed for generated inputs and random operators.", rich_help_panel=_INPUTS),
]
_Mean = Annotated[
    str,
    Option(
        "--mean",
        metavar="R,G,B",
        help="Subtracted from an image's pixels, which run from 0 to 255.",
        rich_help_panel=_INPUTS,
        show_default=False,
    ),
]
_Scale = Annotated[
    str,
    Option(
        "--scale",
        metavar="R,G,B",
        help="Divides an image's pixels after the mean is subtracted. The default is 255.",
        rich_help_panel=_INPUTS,
        show_default=False,
    ),
]
_ChannelOrder = Annotated[
    ChannelOrder,
    Option(
        "--channel-order",
        case_sensitive=False,
        help="The order of an image tensor's channels, and of its mean and scale.",
        rich_help_panel=_INPUTS,
    ),
]
KeepInputs = Annotated[
    bool,
    Option(
        "--keep-initializer-inputs",
        help="Keep weights that are also listed as inputs as inputs with a default value, which no pass folds.",
        rich_help_panel=_INPUTS,
    ),
]
Passes = Annotated[
    str, Option("--passes", metavar="default|none|a,b,c", help="The passes to apply.", rich_help_panel=_PASSES)
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="PASS.KEY=VALUE", help="A pass's option. Repeatable.", rich_help_panel=_PASSES),
]

Prompt = Annotated[
    str | None, Option("--prompt", metavar="TEXT", help="The text to continue, as it is.", rich_help_panel=_GENERATING)
]
Chat = Annotated[
    str | None,
    Option("--chat", metavar="TEXT", help="A message for the model's chat template.", rich_help_panel=_GENERATING),
]
Context = Annotated[
    int | None,
    Option(
        "--context",
        min=1,
        metavar="N",
        help="Make up a prompt of N tokens, and ignore the end token.",
        rich_help_panel=_GENERATING,
    ),
]
Tokens = Annotated[
    int, Option("--tokens", min=1, metavar="N", help="Maximum number of new tokens.", rich_help_panel=_GENERATING)
]
SameTokens = Annotated[
    bool, Option("--same-tokens", help="Fail if two generations differ in a token.", rich_help_panel=_GENERATING)
]

_Warmup = Annotated[
    int, Option("--warmup", min=0, help="Untimed runs after the first, which compiles.", rich_help_panel=_MEASURING)
]
_Runs = Annotated[
    int | None,
    Option("--runs", min=1, help="Timed runs. By default, until the median is stable.", rich_help_panel=_MEASURING),
]
_Seconds = Annotated[
    float, Option("--seconds", min=0, help="Time limit for measuring, in seconds.", rich_help_panel=_MEASURING)
]

_Backend = Annotated[BackendName, Option("--backend", help="The runtime to run on.", rich_help_panel=_RUNNING)]
Adapter = Annotated[
    str | None,
    Option("--adapter", metavar="TEXT", help="An adapter's type, or part of its name.", rich_help_panel=_RUNNING),
]
NoFallback = Annotated[
    bool, Option("--no-fallback", help="Fail where a node would compute on the CPU.", rich_help_panel=_RUNNING)
]
_Memory = Annotated[
    MemoryStrategy, Option("--memory", help="How wgpu reuses buffers for activations.", rich_help_panel=_RUNNING)
]
Kernels = Annotated[
    KernelFamily,
    Option("--kernels", help="Use wgpu's kernels for a GPU or for a software adapter.", rich_help_panel=_RUNNING),
]


def unless_default(invocation: Invocation, option: CallbackParam, value: str) -> str | None:
    """An option's callback that gives None unless it was typed. It is for a default that depends on other options."""
    source = invocation.get_parameter_source(option.name or "")
    return None if source is None or source.name == "DEFAULT" else value


_Provider = Annotated[
    str | None,
    Option(
        "--provider",
        metavar="NAME",
        help="The execution provider: cpu (the default), webgpu, qnn, cuda, … "
        "In a browser: webgpu (the default), wasm or webnn.",
        callback=unless_default,
        show_default=False,
        rich_help_panel=_ORT,
    ),
]
_OrtWeb = Annotated[
    str | None,
    Option(
        "--ort-web",
        metavar="DIR",
        help="The folder of onnxruntime-web. By default, the one in the nearest node_modules.",
        rich_help_panel=_BROWSER,
    ),
]
_Headless = Annotated[
    bool,
    Option(
        "--headless",
        help="Start Chromium, Chrome or Edge without a window, in place of the default browser.",
        rich_help_panel=_BROWSER,
    ),
]
PlacingProvider = Annotated[
    str | None,
    Option(
        "--provider", metavar="NAME", help="Show what this execution provider leaves to the CPU.", rich_help_panel=_ORT
    ),
]
ProviderOption = Annotated[
    list[str] | None,
    Option("--provider-option", metavar="KEY=VALUE", help="The provider's option. Repeatable.", rich_help_panel=_ORT),
]
_Threads = Annotated[
    int, Option("--threads", min=0, help="ONNX Runtime's intra-op threads (0 = its default).", rich_help_panel=_ORT)
]
OrtLevel = Annotated[
    Level, Option("--ort-level", help="ONNX Runtime's graph optimization level.", rich_help_panel=_ORT)
]
Tolerance = Annotated[
    float | None,
    Option(
        "--tolerance", min=0, metavar="X", help="The largest error that passes. The default follows the model's types."
    ),
]
Require = Annotated[
    list[str] | None,
    Option(
        "--require",
        metavar="METRIC=VALUE",
        help="The worst mean over the samples that passes: top1=0.98, kl=0.1, cosine=0.99 or sqnr=30. Repeatable.",
    ),
]
NoVerify = Annotated[bool, Option("--no-verify", help="Do not compare results with the original's.")]
ReferenceRuntime = Annotated[
    Reference,
    Option(
        "--reference",
        help="What gives the right results: NumPy, ONNX Runtime's CPU provider without optimizations, "
        "or the chosen provider at another optimization level.",
        rich_help_panel=_RUNNING,
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.", rich_help_panel=_OUTPUT)]
Verbosity = Annotated[
    int,
    Option(
        "-v",
        "--verbose",
        count=True,
        show_default=False,
        metavar="",
        help="Log each rewrite. Give it twice to log skipped rewrites too.",
        rich_help_panel=_OUTPUT,
    ),
]
Debug = Annotated[bool, Option("--debug", help="Show tracebacks.", rich_help_panel=_OUTPUT)]


@dataclass(frozen=True)
class Group:
    """Options that go together, as the parameters of the function that makes one value of them."""

    make: Callable[..., object]

    @property
    def options(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.make).parameters.values())


def _inputs(
    sources: _Sources = None,
    shapes: _Shapes = None,
    dims: _Dims = None,
    seed: _Seed = 0,
    mean: _Mean = "",
    scale: _Scale = "",
    channel_order: _ChannelOrder = "rgb",
) -> InputOptions:
    return InputOptions(
        sources=tuple(sources or ()),
        shapes={name: parse_shape(text) for name, text in _assignments("--shape", "NAME=1x3x224x224", shapes)},
        dims={name: parse_size(name, text) for name, text in _assignments("--dim", "batch=1", dims)},
        seed=seed,
        mean=parse_numbers("mean", mean),
        scale=parse_numbers("scale", scale),
        channel_order=channel_order,
    )


def _run_options(
    backend: _Backend = "auto",
    adapter: Adapter = None,
    no_fallback: NoFallback = False,
    memory: _Memory = "plan",
    kernels: Kernels = "auto",
    provider: _Provider = "cpu",
    provider_options: ProviderOption = None,
    threads: _Threads = 0,
    level: OrtLevel = "all",
    ort_web: _OrtWeb = None,
    headless: _Headless = False,
) -> RunOptions:
    if provider == "cpu" and (backend == "browser" or ort_web or headless):
        provider = "wasm"  # In RunOptions, "cpu" stands for a backend's default.
    return RunOptions(
        backend=backend,
        adapter=adapter,
        fallback=not no_fallback,
        memory=memory,
        kernels=kernels,
        provider=provider or "cpu",
        provider_options=parse_provider_options(provider_options or ()),
        threads=threads,
        level=level,
        ort_web=ort_web,
        headless=headless,
    )


def _measuring(defaults: MeasureOptions) -> Group:
    def make(
        warmup: _Warmup = defaults.warmup, runs: _Runs = defaults.runs, seconds: _Seconds = defaults.seconds
    ) -> MeasureOptions:
        return MeasureOptions(warmup=warmup, runs=runs, seconds=seconds)

    return Group(make)


def _timing_first_token(runs: _Runs = None, seconds: _Seconds = GENERATION_DEFAULTS.seconds) -> MeasureOptions:
    return MeasureOptions(warmup=0, runs=runs, seconds=seconds)


Inputs = Annotated[InputOptions, Group(_inputs)]
Running = Annotated[RunOptions, Group(_run_options)]
Measuring = Annotated[MeasureOptions, _measuring(PROFILE_DEFAULTS)]
TimingFirstToken = Annotated[MeasureOptions, Group(_timing_first_token)]
Comparing = Annotated[MeasureOptions, _measuring(COMPARE_DEFAULTS)]


def _assignments(flag: str, example: str, texts: Sequence[str] | None) -> list[tuple[str, str]]:
    """Splits each NAME=VALUE at its last sign, because a name may hold one too."""
    pairs = []
    for text in texts or ():
        name, sign, value = text.rpartition("=")
        if not sign:
            raise UsageError(f"{flag} takes a name and a value, as in {example}, not '{text}'.")
        pairs.append((name, value))
    return pairs
