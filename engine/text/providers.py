"""Execution providers and their options, in words."""

from collections import Counter
from collections.abc import Iterable, Sequence

from onnxscope.engine.records.backends import ProviderOptions
from onnxscope.engine.records.errors import FallbackError, UsageError
from onnxscope.engine.records.placement import (
    Copy,
    Partition,
    Partitions,
    ProviderDevice,
    ProviderInfo,
    Refusal,
    RefusalCause,
)
from onnxscope.engine.text.wording import counted, format_bytes, listed

_DEVICE_NAMES = {
    ProviderDevice.HOST: "on the processor",
    ProviderDevice.ACCELERATOR: "on an accelerator",
    ProviderDevice.SOFTWARE: "on a software adapter, since ONNX Runtime found no GPU",
    ProviderDevice.SIMULATOR: "on a simulator, whose times mean nothing",
}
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


def describe_provider_info(info: ProviderInfo) -> str:
    if info.device is None:
        return info.problem
    return f"{'A plug-in' if info.is_plug_in else 'Built in'}, {_DEVICE_NAMES[info.device]}"


def count_partitions(partitions: Partitions) -> int:
    """Their number without the CPU's shape arithmetic, which interrupts nothing."""
    return sum(not each.is_shape_arithmetic for each in partitions)


def count_refused(partitions: Partitions) -> int:
    """How many nodes the chosen provider left to the CPU, apart from shape arithmetic."""
    return sum(len(each.step_nodes) or 1 for each in partitions if each.is_island)


def describe_partitions(partitions: Partitions) -> str:
    """Sums a placement up: its partitions, the nodes of each provider, and the copies."""
    nodes: Counter[str] = Counter()
    for each in partitions:
        if not each.is_shape_arithmetic:
            nodes[each.provider] += len(each.step_nodes)
    parts = [f"{counted(count, 'node')} on {provider}" for provider, count in nodes.items()]
    if copies := [copy for each in partitions for copy in each.copies]:
        parts.append(describe_copies(copies))
    text = f"{counted(count_partitions(partitions), 'partition')}: {', '.join(parts) or 'nothing is left to run'}"
    if on_shapes := sum(len(each.step_nodes) for each in partitions if each.is_shape_arithmetic):
        text += f"; and {counted(on_shapes, 'node')} of shape arithmetic on the CPU"
    return text


def describe_copies(copies: Sequence[Copy]) -> str:
    if not copies:
        return ""
    number = counted(len(copies), "copy", "copies")
    sizes = [each.bytes for each in copies if each.bytes is not None]
    if not sizes:
        return number
    return f"{number} ({'' if len(sizes) == len(copies) else '≥ '}{format_bytes(sum(sizes))})"


def describe_copy(copy: Copy) -> str:
    size = "" if copy.bytes is None else f" ({format_bytes(copy.bytes)})"
    return f"{copy.direction} {copy.tensor}{size}"


def describe_refusal(refusal: Refusal) -> str:
    return f"{refusal.op}: the reason is unknown" if refusal.cause is RefusalCause.UNKNOWN else refusal.reason


def why_on_the_cpu(partition: Partition) -> str:
    """The reasons for a partition of the CPU's. Empty where no other provider was asked."""
    if partition.is_shape_arithmetic:
        return "Shape arithmetic and control flow, which belong there"
    return "; ".join(dict.fromkeys(map(describe_refusal, partition.refusals)))


def require_no_islands(partitions: Partitions) -> None:
    """Raises FallbackError if the chosen provider leaves more than shape arithmetic to the CPU."""
    refusals = [refusal for each in partitions for refusal in each.refusals]
    if refusals:
        nodes = listed([name for each in refusals for name in each.nodes], 3)
        reasons = listed(list(dict.fromkeys(map(describe_refusal, refusals))), 3)
        raise FallbackError(f"{counted(count_refused(partitions), 'node')} would run on the CPU ({nodes}): {reasons}.")
