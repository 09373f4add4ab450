"""Opens devices: one for each adapter in this process, checked before its first use, and the next if one is broken."""

from dataclasses import replace

from onnxscope.engine.backends.wgpu.selfcheck.checkup import avoided_kernels, describe_avoided
from onnxscope.engine.gpu.adapters import Adapter, matching_adapters
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.records.backends import AdapterInfo, KernelFamily
from onnxscope.engine.records.errors import DeviceError, InternalError
from onnxscope.engine.text.backends import describe_adapter

# Steps and models share a device, and so its compiled pipelines.
_open: dict[tuple[AdapterInfo, KernelFamily], Device] = {}


class NoWorkingAdapterError(DeviceError):
    """Every adapter that was asked for is broken."""


def open_device(text: str | None, kernels: KernelFamily = "auto") -> tuple[Device, tuple[str, ...]]:
    """The device of the best adapter that matches `text` and works, with what a user should know about it."""
    notes = []
    for card in matching_adapters(text):
        for adapter in (card, *card.other_apis):
            try:
                device = _device_of(adapter, adapter.family(kernels))
            except InternalError:
                raise
            except DeviceError as error:
                if error.is_over_limit:
                    raise
                notes.append(f"{describe_adapter(adapter.info)} cannot be used. {str(error).rstrip('.')}.")
                continue
            if notes:
                notes.append(f"This runs on {describe_adapter(adapter.info)} instead.")
            if device.capabilities.avoided:
                notes.append(describe_avoided(device.capabilities.avoided))
            return device, tuple(notes)
    raise NoWorkingAdapterError(" ".join(notes))


def avoid_wrong_kernels(device: Device, *, thorough: bool = False) -> None:
    """Keeps the device from the kernels that its driver gets wrong."""
    avoided = avoided_kernels(device.adapter, device.family, thorough=thorough)
    device.capabilities = replace(device.capabilities, avoided=avoided)


def _device_of(adapter: Adapter, family: KernelFamily) -> Device:
    device = _open.get((adapter.info, family))
    if device is None or device.has_failed:
        _open.pop((adapter.info, family), None)
        device = Device(adapter, family)
        device.check_queue()
        avoid_wrong_kernels(device)
        _open[adapter.info, family] = device
    elif (findings := adapter.findings(family)) and findings.avoided != device.capabilities.avoided:
        # The doctor has run since.
        device.capabilities = replace(device.capabilities, avoided=findings.avoided)
    return device
