"""ONNX Runtime's execution providers, built in or from plug-in packages, by short name."""

import importlib
import importlib.metadata
import importlib.util
import os
import pkgutil
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

from onnxscope.engine.backends.onnxruntime.library import (
    describe_error,
    is_ort_error,
    load_onnxruntime,
    short_provider_name,
)
from onnxscope.engine.backends.onnxruntime.native_output import NativeOutput
from onnxscope.engine.records.backends import ProviderOptions
from onnxscope.engine.records.errors import DeviceError, InternalError, UsageError
from onnxscope.engine.records.placement import CPU, ProviderDevice, ProviderInfo

CPU_PROVIDER = "CPUExecutionProvider"

_PLUG_IN_PREFIXES = ("onnxruntime_ep_", "onnxruntime_qnn")
_PACKAGES = {"webgpu": "onnxruntime-ep-webgpu", "qnn": "onnxruntime-qnn", "cuda": "onnxruntime-gpu"}
# It calls web services for its own operators, and computes nothing.
_REMOTE_PROVIDER = "AzureExecutionProvider"
# Built-in providers that compute on the host, so that a kernel has finished when its call returns.
_HOST_PROVIDERS = (CPU, "xnnpack", "dnnl", "acl")
# These run a compiled partition, and wait for its results.
_WAITING_PROVIDERS = ("qnn", "coreml", "openvino", "nnapi", "vitisai")
# QNN's simulator has no chip to ask what it is. These describe a Snapdragon X Elite.
_SIMULATED_CHIP = {"soc_model": "60", "htp_arch": "73"}
_SIMPLEST_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[1,8,4,4] x) => (float[1,8,4,4] y) { y = Relu(x) }'


@dataclass(frozen=True)
class Provider:
    """An execution provider that is installed, with the options that its sessions get."""

    full_name: str
    options: ProviderOptions = ()  # the user's, and our defaults
    is_plug_in: bool = False
    device: ProviderDevice = ProviderDevice.HOST

    @property
    def name(self) -> str:
        return short_name(self.full_name)

    @property
    def title(self) -> str:
        return short_provider_name(self.full_name)

    @property
    def is_cpu(self) -> bool:
        return self.full_name == CPU_PROVIDER

    @property
    def kernels(self) -> Sequence[Any]:
        """The definitions of its kernels, with their operators, opsets and types."""
        return _kernel_definitions(self.full_name, self.is_plug_in)

    @property
    def compiles(self) -> bool:
        """Whether it compiles whole partitions, in place of running a kernel for each node."""
        return not self.is_cpu and not self.has_kernel("Softmax")

    def has_kernel(self, op: str) -> bool:
        return any(kernel.op_name == op for kernel in self.kernels)

    def open_session(self, model: str | bytes, settings: Any, output: NativeOutput | None = None) -> Any:
        """An inference session on this provider. It fails where ONNX Runtime would go on without the provider.

        `output` gets what ONNX Runtime and the provider print meanwhile.
        """
        runtime = load_onnxruntime()
        if self.is_cpu:
            return runtime.InferenceSession(model, settings, providers=[CPU_PROVIDER], enable_fallback=False)
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        options = dict(self.options)
        providers = None
        if self.is_plug_in:
            settings.add_provider_for_devices(_devices_of(self.full_name)[:1], options)
        else:
            providers = [(self.full_name, options)]
        with output or NativeOutput():
            session = runtime.InferenceSession(model, settings, providers=providers, enable_fallback=False)
        if session.get_providers()[0] != self.full_name:
            raise UsageError(f"ONNX Runtime could not start {self.full_name}, and would run on the CPU instead.")
        return session

    def require_working(self) -> None:
        """Raises UsageError unless the provider takes the simplest model. This tells its faults from a model's."""
        import onnx.parser  # The process that measures memory imports this module, and must stay small.

        settings = load_onnxruntime().SessionOptions()
        settings.log_severity_level = 4
        try:
            session = self.open_session(onnx.parser.parse_model(_SIMPLEST_MODEL).SerializeToString(), settings)
        except Exception as error:
            if not is_ort_error(error) and not isinstance(error, UsageError):
                raise
            raise UsageError(f"The provider {self.name} cannot start: {describe_error(error)}") from error
        if not self.is_cpu and is_all_on_the_cpu(session):
            raise UsageError(
                f"The provider {self.name} cannot start: it leaves even a Relu to the CPU. Check its options."
            )


def is_all_on_the_cpu(session: Any) -> bool:
    """Whether a session that was opened on another provider has left all its nodes to the CPU's."""
    return {each.ep_name for each in session.get_provider_graph_assignment_info()} == {CPU_PROVIDER}


def short_name(provider: str) -> str:
    """The name that users type, such as "webgpu" for WebGpuExecutionProvider."""
    return provider.lower().replace("executionprovider", "")


def is_asynchronous(provider: str) -> bool:
    """Whether the provider's kernels may return before their work is done, so that the host times only launches."""
    return bool(provider) and short_name(provider) not in (*_HOST_PROVIDERS, *_WAITING_PROVIDERS)


def computes_on_host(provider: str) -> bool:
    """Whether the provider always runs on the CPU. A kernel that names none does too."""
    return not provider or short_name(provider) in _HOST_PROVIDERS


def list_providers() -> tuple[ProviderInfo, ...]:
    """The installed providers, each tried on the simplest model. None without ONNX Runtime."""
    try:
        names = provider_names()
    except UsageError:
        names = [CPU] if importlib.util.find_spec("onnxruntime") else []
    return tuple(map(_try_provider, names))


def _try_provider(name: str) -> ProviderInfo:
    try:
        provider = find_provider(name)
        provider.require_working()
    except InternalError:
        raise
    except (UsageError, DeviceError) as error:
        return ProviderInfo(name, name != CPU and name in _plug_ins(), None, str(error))
    return ProviderInfo(name, provider.is_plug_in, provider.device)


def provider_names() -> list[str]:
    """The short names of the installed providers, the CPU first. Not all of them need have a device."""
    names = {*_built_in(), *_plug_ins()}
    return sorted(names, key=lambda name: (name != CPU, name))


def find_provider(wanted: str, options: ProviderOptions = ()) -> Provider:
    """The provider of this short or full name. A plug-in is registered on first use."""
    name = short_name(wanted)
    if name == CPU:
        load_onnxruntime()
        if options:
            raise UsageError("The CPU provider takes no provider options. Name another one with --provider.")
        return Provider(CPU_PROVIDER)
    if name in _built_in():
        device = ProviderDevice.HOST if name in _HOST_PROVIDERS else ProviderDevice.ACCELERATOR
        return Provider(_built_in()[name], options, device=device)
    if name in _plug_ins():
        return _plug_in_provider(_plug_ins()[name], dict(options))
    advice = f" The package {_PACKAGES[name]} adds it." if name in _PACKAGES else ""
    raise UsageError(f"This ONNX Runtime has no provider '{wanted}'. It has: {', '.join(provider_names())}.{advice}")


def plug_in_version(provider: Provider) -> dict[str, str]:
    """The plug-in's package with its version, or nothing for a built-in provider."""
    if not provider.is_plug_in:
        return {}
    package = _plug_ins()[provider.name].__name__
    return {package.replace("_", "-"): importlib.metadata.version(package)}


def _built_in() -> dict[str, str]:
    # A plug-in appears among the available providers once it is registered.
    plugged_in = {each.ep_name for each in _all_devices() if "library_path" in each.ep_metadata}
    available = load_onnxruntime().get_available_providers()
    return {short_name(name): name for name in available if name not in (*plugged_in, _REMOTE_PROVIDER)}


@cache
def _plug_ins() -> dict[str, ModuleType]:
    """The installed plug-in packages, by their providers' short names."""
    load_onnxruntime()
    names = (each.name for each in pkgutil.iter_modules() if each.name.startswith(_PLUG_IN_PREFIXES))
    packages = (importlib.import_module(name) for name in names)
    return {short_name(each.get_ep_name()): each for each in packages if hasattr(each, "get_ep_name")}


def _plug_in_provider(package: ModuleType, given: Mapping[str, str]) -> Provider:
    full_name = package.get_ep_name()
    _register(package)
    devices = _devices_of(full_name)
    if not devices:
        raise DeviceError(f"The provider {short_name(full_name)} is installed, but finds no device on this machine.")
    device = _kind_of_device(short_name(full_name), devices[0])
    defaults = _qnn_defaults(package, given, device) if short_name(full_name) == "qnn" else {}
    return Provider(full_name, tuple(sorted({**defaults, **given}.items())), is_plug_in=True, device=device)


@cache
def _register(package: ModuleType) -> None:
    runtime = load_onnxruntime()
    if _devices_of(package.get_ep_name()):
        return  # The program that uses onnxscope has registered it.
    # QNN exports a libffi of its own, to which wgpu's bindings would be linked if they were loaded after it.
    importlib.import_module("_cffi_backend")
    # Without this, WebGPU offers no device on a machine that has only a software driver.
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    # Plug-ins write warnings about their own workings to the default logger.
    runtime.set_default_logger_severity(4)
    try:
        runtime.register_execution_provider_library(package.get_ep_name(), package.get_library_path())
    except Exception as error:  # Its errors share no base class.
        raise UsageError(f"ONNX Runtime cannot load the plug-in {package.__name__}: {error}") from error


@cache
def _kernel_definitions(full_name: str, is_plug_in: bool) -> Sequence[Any]:
    bindings = load_onnxruntime().capi.onnxruntime_pybind11_state
    if not is_plug_in:
        return [kernel for kernel in bindings.get_all_opkernel_def() if kernel.provider == full_name]
    try:
        with NativeOutput():
            return list(bindings.get_registered_ep_kernel_defs(full_name))
    except RuntimeError:  # It has no kernels, or cannot start.
        return []


def _all_devices() -> list[Any]:
    runtime = load_onnxruntime()
    if not hasattr(runtime.InferenceSession, "get_provider_graph_assignment_info"):
        raise UsageError(f"Providers other than the CPU need ONNX Runtime 1.24 or newer, not {runtime.__version__}.")
    return list(runtime.get_ep_devices())


def _devices_of(full_name: str) -> list[Any]:
    """The provider's devices, with any accelerator before the processor."""
    return sorted((each for each in _all_devices() if each.ep_name == full_name), key=_is_processor)


def _is_processor(device: Any) -> bool:
    return bool(device.device.type == load_onnxruntime().OrtHardwareDeviceType.CPU)


def _kind_of_device(name: str, device: Any) -> ProviderDevice:
    if not _is_processor(device):
        return ProviderDevice.ACCELERATOR
    if name == "webgpu":
        return ProviderDevice.SOFTWARE
    if name == "qnn":
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        return ProviderDevice.SIMULATOR if is_x86 else ProviderDevice.ACCELERATOR
    return ProviderDevice.HOST


def _qnn_defaults(package: ModuleType, given: Mapping[str, str], device: ProviderDevice) -> dict[str, str]:
    """Chooses Qualcomm's NPU, unless the user's options choose a backend or a chip."""
    defaults = {}
    if not given.keys() & {"backend_path", "backend_type"}:
        defaults["backend_path"] = package.get_qnn_htp_path()
    if device is ProviderDevice.SIMULATOR and not given.keys() & _SIMULATED_CHIP.keys():
        defaults.update(_SIMULATED_CHIP)
    return defaults
