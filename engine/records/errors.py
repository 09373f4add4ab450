"""The errors that users are meant to read, each with the command line's exit status."""

from collections.abc import Iterator
from contextlib import contextmanager


class OnnxscopeError(Exception):
    """Base of every error that onnxscope raises on purpose."""

    exit_status = 2
    is_over_limit = False  # whether a stated limit refused the work, which no other runtime should then try


class ModelError(OnnxscopeError):
    """The model file is unreadable or invalid, or a node cannot accept what it was given."""


class RunError(ModelError):
    """A node failed during a run, which other inputs might avoid."""


class UsageError(OnnxscopeError):
    """An input, shape, option or output path is wrong."""


class EditRefused(UsageError):
    """An edit names what the model lacks, or would make the model invalid. Nothing has changed."""


class UnsupportedError(OnnxscopeError):
    """The model may be valid, but uses something that the engine lacks."""


class ProviderUnusedError(UsageError):
    """The chosen execution provider takes none of the model's nodes, so a run would be the CPU provider's."""


class OrtWebMissingError(UsageError):
    """onnxruntime-web was not found, and npm could install it if the user agrees."""


class FallbackError(OnnxscopeError):
    """A node would compute on the CPU, and fallback is switched off."""

    exit_status = 1
    reason = ""  # why, without the nodes' names

    @classmethod
    def of(cls, nodes: str, reason: str) -> "FallbackError":
        error = cls(f"{nodes} would run on the CPU: {reason}.")
        error.reason = reason
        return error


class DeviceError(OnnxscopeError):
    """There is no adapter, memory ran out, or the engine's process died."""

    exit_status = 3


class InternalError(DeviceError):
    """A bug in onnxscope. It says nothing about the model, so no code may turn it into a verdict or a note."""


BUG_ADVICE = "--debug shows where; please report it."
MEMORY_ADVICE = "Try smaller inputs, or raise ONNXSCOPE_MAX_MEMORY_MIB if the machine has more."


def reportable(error: Exception) -> OnnxscopeError:
    """Any error, as one that a user can be shown."""
    if isinstance(error, OnnxscopeError):
        return error
    if isinstance(error, MemoryError):
        return DeviceError(f"Memory ran out. {MEMORY_ADVICE}")
    return InternalError(f"Internal error, {type(error).__name__}: {error}. {BUG_ADVICE}")


@contextmanager
def suppress_expected_errors() -> Iterator[None]:
    """Suppresses every OnnxscopeError except an InternalError."""
    try:
        yield
    except InternalError:
        raise
    except OnnxscopeError:
        pass
