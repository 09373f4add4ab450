"""The errors that users are meant to read, each with the command line's exit status."""


class OnnxscopeError(Exception):
    """Base of every error that onnxscope raises on purpose."""

    exit_status = 2


class ModelError(OnnxscopeError):
    """The model file is unreadable or invalid, or a node cannot accept what it was given."""


class UsageError(OnnxscopeError):
    """An input, shape, option or output path is wrong."""


class UnsupportedError(OnnxscopeError):
    """The model may be valid, but uses something that the engine lacks."""


class FallbackError(OnnxscopeError):
    """A node would compute on the CPU, and fallback is switched off."""

    exit_status = 1


class DeviceError(OnnxscopeError):
    """There is no adapter, memory ran out, or the engine's process died."""

    exit_status = 3
