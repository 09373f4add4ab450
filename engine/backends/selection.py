"""The backends by name, and what `auto` chooses."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import get_args

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.backends.browser.backend import BrowserBackend
from onnxscope.engine.backends.numpy import NumpyBackend
from onnxscope.engine.backends.onnxruntime.backend import OrtBackend
from onnxscope.engine.backends.wgpu.backend import WgpuBackend
from onnxscope.engine.backends.wgpu.devices import NoWorkingAdapterError
from onnxscope.engine.gpu.adapters import list_adapters
from onnxscope.engine.records.backends import BackendInfo, KernelFamily, MemoryStrategy, RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.text.backends import DRIVER_ADVICE

_CLASSES: tuple[type[Backend], ...] = (WgpuBackend, NumpyBackend, OrtBackend, BrowserBackend)
BACKENDS: dict[str, type[Backend]] = {each.name: each for each in _CLASSES}
_CHOOSING_OPTIONS = ("backend", "adapter", "kernels", "provider")


def choose_backend(options: RunOptions, *, measuring: bool) -> tuple[Backend, str | None]:
    """The backend that the options ask for, and a note where `auto` chose one that the user might not expect."""
    _require_one_of(options.backend, ("auto", *BACKENDS))
    _require_one_of(options.memory, get_args(MemoryStrategy))
    _require_one_of(options.kernels, get_args(KernelFamily))
    note = None
    if options.backend == "auto" and (options.headless or options.ort_web or options.provider in ("wasm", "webnn")):
        chosen: type[Backend] = BrowserBackend
    elif options.backend == "auto" and options.provider != RunOptions().provider:
        chosen = OrtBackend
    elif options.backend == "auto":
        note = _why_not_wgpu(options, measuring)
        chosen = NumpyBackend if note else WgpuBackend
    else:
        chosen = BACKENDS[options.backend]
    _refuse_foreign_options(options, chosen)
    try:
        backend = chosen.from_options(options)
    except NoWorkingAdapterError as error:
        if options != RunOptions():
            raise NoWorkingAdapterError(f"{error} Use --backend numpy, or update the driver.") from error
        return NumpyBackend(), f"{error} This runs on NumPy instead."
    return backend, note or " ".join(backend.notes) or None


def names_a_backend(options: RunOptions) -> bool:
    """Whether the options say where to run, by the backend's name or by a device or provider that only one has."""
    defaults = RunOptions()
    return any(getattr(options, name) != getattr(defaults, name) for name in _CHOOSING_OPTIONS)


def list_backends(with_adapters: bool = True) -> tuple[BackendInfo, ...]:
    """Every place where a model can run, the best first. Without `with_adapters`, no GPU driver is loaded."""
    backends = (each for each in BACKENDS.values() if with_adapters or "adapter" not in each.option_names)
    return tuple(choice for backend in backends for choice in backend.choices())


def _refuse_foreign_options(options: RunOptions, chosen: type[Backend]) -> None:
    """Refuses an option that the chosen backend would silently ignore."""
    defaults = asdict(RunOptions(backend=options.backend))
    for name, value in asdict(options).items():
        if value != defaults[name] and name not in chosen.option_names:
            owner = next(each.name for each in BACKENDS.values() if name in each.option_names)
            raise UsageError(f"The backend {chosen.name} has no option '{name}'. Use --backend {owner} for that.")


def _require_one_of(value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"'{value}' is not one of: {', '.join(choices)}.")


def _why_not_wgpu(options: RunOptions, measuring: bool) -> str | None:
    if names_a_backend(options) or not options.fallback:
        return None
    if not list_adapters():
        return f"No GPU adapter was found, so this runs on NumPy. {DRIVER_ADVICE}"
    if list_adapters()[0].info.type == "software" and not measuring:
        return "The only adapter is a software one, so this runs on NumPy, which is faster."
    return None
