"""Where the model can run, and which of those places is selected."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from onnxscope.app.state.events import Event, EventBus
from onnxscope.engine.records.backends import BackendInfo, KernelFamily, MemoryStrategy, RunOptions
from onnxscope.engine.text.providers import format_provider_options
from onnxscope.engine.text.wording import counted


@dataclass(frozen=True)
class CapturedDevice:
    """A device that a capture was measured on. This machine need not have it, and nothing can run on it."""

    description: str


# What a step's results are filed under.
BackendKey = RunOptions | CapturedDevice

_NOTHING_MEASURED = CapturedDevice("nothing")


def distinct_devices(descriptions: Iterable[str]) -> Iterator[CapturedDevice]:
    """A device for each description. Repeats are numbered, as one adapter's are under two memory strategies."""
    seen: Counter[str] = Counter()
    for description in descriptions:
        seen[description] += 1
        yield CapturedDevice(description if seen[description] == 1 else f"{description} ({seen[description]})")


def describe_strategy(options: RunOptions) -> str:
    """The ending of a title, which tells each of wgpu's options that is not the default."""
    ending = ""
    if options.memory != RunOptions().memory:
        ending += f", memory {options.memory}"
    if options.kernels != RunOptions().kernels:
        ending += f", {options.kernels} kernels"
    if not options.fallback:
        ending += ", no fallback"
    return ending


class Backends:
    """While a capture is open, its devices are the choices, and the user's own backend is kept for afterwards."""

    def __init__(self, events: EventBus) -> None:
        self._events = events
        self.available: tuple[BackendInfo, ...] = ()  # empty until the worker has listed them
        self.options = RunOptions()  # with which jobs run
        self.remembered: RunOptions | None = None  # from an earlier start, for the backend that they name
        self._strategy = RunOptions()  # its memory, fallback and kernels hold for every adapter
        self._captured_devices: tuple[CapturedDevice, ...] = ()
        self._captured_device: CapturedDevice | None = None

    @property
    def selected(self) -> BackendKey:
        return self._captured_device or self.options

    @property
    def choices(self) -> list[BackendKey]:
        if self._captured_device is not None:
            return list(self._captured_devices or [_NOTHING_MEASURED])
        return [each.options for each in self.available]

    @property
    def titles(self) -> list[str]:
        """One for each of the choices."""
        captured = [f"Captured: {each.description}" for each in self.choices if isinstance(each, CapturedDevice)]
        return captured or [self._title(each) for each in self.available]

    @property
    def info(self) -> BackendInfo | None:
        """What the selected backend can do, unless it is a captured device."""
        return next((each for each in self.available if each.options == self.selected), None)

    @property
    def can_tune(self) -> bool:
        return self.info is not None and self.info.can_tune

    @property
    def has_providers(self) -> bool:
        return self.info is not None and self.info.has_providers

    @property
    def has_adapter(self) -> bool:
        return any(each.adapter is not None for each in self.available)

    @property
    def has_captured_devices(self) -> bool:
        return bool(self._captured_devices)

    @property
    def configurable(self) -> BackendInfo | None:
        """The backend whose settings can be edited: the selected one if it has any, or else the first that has."""
        candidates = filter(None, (self.info, *self.available))
        return next((each for each in candidates if each.has_settings), None)

    @property
    def profile_importer(self) -> BackendInfo | None:
        """The backend whose options an import uses."""
        return next((each for each in self.available if each.imports_profiles), None)

    def options_of(self, name: str) -> RunOptions:
        """The options under which that backend is listed."""
        return next(each.options for each in self.available if each.options.backend == name)

    def set_available(self, available: tuple[BackendInfo, ...]) -> None:
        """Selects the first of them."""
        self.available = tuple(map(self._with_strategy, available))
        if self.remembered is not None:
            self._set_options(self.remembered)
        self.options = self.available[0].options
        self._events.emit(Event.BACKEND_LIST | Event.BACKEND)

    def set_strategy(self, memory: MemoryStrategy, fallback: bool, kernels: KernelFamily = "auto") -> None:
        """Sets how the adapters run. Results are filed under the options, so each strategy keeps its own."""
        self._strategy = RunOptions(memory=memory, fallback=fallback, kernels=kernels)
        for each in self.available:
            if each.options == self.options:
                self.options = self._with_strategy(each).options
        self.available = tuple(map(self._with_strategy, self.available))
        if self.available:
            self._events.emit(Event.BACKEND_LIST | Event.BACKEND)

    def configure(self, options: RunOptions) -> None:
        """Gives the backend that these options name those settings, and selects it."""
        self._set_options(options)
        self.options = options
        self._events.emit(Event.BACKEND_LIST | Event.BACKEND)

    def select(self, choice: BackendKey) -> None:
        if isinstance(choice, CapturedDevice):
            self._captured_device = choice
        else:
            self.options = choice
        self._events.emit(Event.BACKEND)

    def select_next(self) -> None:
        if choices := self.choices:
            self.select(choices[(choices.index(self.selected) + 1) % len(choices)])

    def show_captured(self, devices: Iterable[CapturedDevice], preferred: CapturedDevice | None) -> None:
        self._captured_devices = tuple(dict.fromkeys(devices))
        self._captured_device = preferred or next(iter(self._captured_devices), _NOTHING_MEASURED)
        self._events.emit(Event.BACKEND_LIST | Event.BACKEND)

    def leave_capture(self) -> None:
        if self._captured_device is not None:
            self._captured_devices = ()
            self._captured_device = None
            self._events.emit(Event.BACKEND_LIST | Event.BACKEND)

    def _set_options(self, options: RunOptions) -> None:
        self.available = tuple(
            replace(each, options=options) if each.options.backend == options.backend else each
            for each in self.available
        )

    def _with_strategy(self, backend: BackendInfo) -> BackendInfo:
        if backend.adapter is None:
            return backend
        strategy = self._strategy
        options = replace(backend.options, memory=strategy.memory, fallback=strategy.fallback, kernels=strategy.kernels)
        return replace(backend, options=options)

    def _title(self, backend: BackendInfo) -> str:
        options = backend.options
        if backend.has_settings or backend.uses_browser:
            title = f"{backend.title}, headless" if options.headless else backend.title
            threads = f", {counted(options.threads, 'thread')}" if options.threads else ""
            provider = " ".join([options.provider, *format_provider_options(options.provider_options)])
            return f"{title}: {provider}, level {options.level}{threads}{describe_strategy(options)}"
        if not self.has_adapter:
            return f"{backend.title} (no GPU adapter was found)"
        return f"{backend.title}{describe_strategy(options)}"
