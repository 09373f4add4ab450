"""Execution providers and their options, in words."""

from collections.abc import Iterable

from onnxscope.engine.records.backends import ProviderOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.placement import ProviderDevice

_DEVICE_REMARKS = {ProviderDevice.SOFTWARE: "no GPU found", ProviderDevice.SIMULATOR: "simulator"}


def parse_provider_options(texts: Iterable[str]) -> ProviderOptions:
    """Reads each KEY=VALUE. A value may hold further signs, as a path or JSON does."""
    pairs = []
    for text in texts:
        key, sign, value = text.partition("=")
        if not sign or not key.strip():
            raise UsageError(f"A provider option is written KEY=VALUE, as in device_id=0, not '{text}'.")
        pairs.append((key.strip(), value.strip()))
    return tuple(pairs)


def format_provider_options(options: ProviderOptions) -> list[str]:
    return [f"{key}={value}" for key, value in options]


def describe_provider(title: str, device: ProviderDevice, options: ProviderOptions) -> str:
    """The provider with all that makes its measurements differ from another's."""
    remarks = format_provider_options(options)
    if device in _DEVICE_REMARKS:
        remarks.insert(0, _DEVICE_REMARKS[device])
    return f"{title} ({', '.join(remarks)})" if remarks else title
