"""The browser backend, for those who ship onnxruntime-web."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, get_args

from onnxscope.engine.backends.base import Session
from onnxscope.engine.backends.browser.package import NAME, find_package
from onnxscope.engine.backends.browser.session import BrowserSession
from onnxscope.engine.backends.browser.survey import find_web_partitions
from onnxscope.engine.backends.browser.tab import Tab, TabSettings, shared_tab
from onnxscope.engine.backends.onnxruntime.caveats import ort_caveats
from onnxscope.engine.backends.onnxruntime.partitions import all_on_the_cpu
from onnxscope.engine.backends.onnxruntime.provider_backend import ProviderBackend
from onnxscope.engine.backends.scope import current_scope
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.backends import WEB_PROVIDERS, AdapterInfo, BackendInfo, Level, RunOptions, RuntimeName
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.placement import Partitions
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.engine.text.providers import format_provider_options
from onnxscope.engine.text.wording import counted


@dataclass(frozen=True)
class BrowserBackend(ProviderBackend):
    """Runs models on onnxruntime-web. Asking for its description or its adapter opens the tab, which alone knows."""

    name: ClassVar[RuntimeName] = "browser"
    has_own_kernels: ClassVar[bool] = False
    option_names: ClassVar[frozenset[str]] = frozenset(
        {"provider", "provider_options", "threads", "level", "fallback", "ort_web", "headless"}
    )

    options: RunOptions
    settings: TabSettings

    @classmethod
    def from_options(cls, options: RunOptions) -> "BrowserBackend":
        provider = WEB_PROVIDERS[0] if options.provider == RunOptions().provider else options.provider.lower()
        if provider not in WEB_PROVIDERS:
            raise UsageError(f"A browser's providers are {', '.join(WEB_PROVIDERS)}, not '{options.provider}'.")
        if options.level not in get_args(Level) or options.threads < 0:
            raise UsageError(f"The level is one of {', '.join(get_args(Level))}, and the threads cannot be negative.")
        if provider == "wasm" and not options.fallback:
            raise UsageError("The provider wasm runs every node on the CPU. --no-fallback needs another --provider.")
        package = find_package(options.ort_web, current_scope().model_folder)
        settings = TabSettings(package, provider, options.provider_options, options.threads, options.headless)
        return cls(replace(options, backend=cls.name, provider=provider), settings)

    @classmethod
    def choices(cls) -> Sequence[BackendInfo]:
        options = RunOptions(backend=cls.name, provider=WEB_PROVIDERS[0])
        return [BackendInfo("Browser", options, has_providers=True, uses_browser=True)]

    @property
    def description(self) -> str:
        tab = self._tab
        browser = f"headless {tab.browser}" if self.options.headless else tab.browser
        provider = " ".join([self.options.provider, *format_provider_options(self.options.provider_options)])
        if tab.adapter is not None:
            provider += f" on {tab.adapter.name}"
            if tab.adapter.type == "software":
                provider += " [software]"
        return f"{NAME} in {browser}, {provider}, {counted(tab.threads, 'thread')}, level {self.options.level}"

    @property
    def adapter(self) -> AdapterInfo | None:
        return self._tab.adapter

    @property
    def runtime_options(self) -> RunOptions:
        # A capture travels, so it must neither give a folder away nor choose the code that its reader runs.
        return replace(self.options, ort_web=None)

    @property
    def versions(self) -> Mapping[str, str]:
        return {NAME: self.settings.package.version, self._tab.browser: self._tab.browser_version}

    def open(self, program: Program) -> Session:
        self.require_supported(program)
        return BrowserSession(program, self.settings, self.options.level)

    def partitions(self, program: Program) -> Partitions:
        if self.options.provider == "wasm":
            return all_on_the_cpu(program)
        return find_web_partitions(program, self._tab, self.options.level)

    def caveats(self, kernels: Sequence[KernelRecord]) -> Sequence[str]:
        versions = " in ".join(f"{name} {version}" for name, version in self.versions.items())
        notes = [f"This is {versions}.", *ort_caveats(kernels)]
        on_cpu = sum(kernel.device == "cpu" for kernel in kernels)
        if on_cpu and self.options.provider != "wasm":
            notes.append(f"{on_cpu:,} of {counted(len(kernels), 'kernel')} ran on the CPU, in WASM.")
        return notes

    @property
    def _tab(self) -> Tab:
        return shared_tab(self.settings)
