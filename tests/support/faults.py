"""Jobs that break the worker which runs them."""

import signal

from onnxscope.engine.graph.staging import StagedFile


def lose_the_device(_, options):
    from onnxscope.engine.backends.selection import choose_backend

    backend, _ = choose_backend(options, measuring=True)
    backend.device.handle.destroy()


class _TerminatedWhenFreed:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)


def be_terminated_while_writing(_, target):
    with StagedFile(target) as staged:
        staged.path.write_bytes(b"half")
        _TerminatedWhenFreed()
        staged.commit()
