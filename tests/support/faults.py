"""Jobs that break the worker which runs them."""

import signal
import threading

from onnxscope.engine.graph.scratch import ScratchFolder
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


def miscompile_gather(_):
    """Makes the driver of a worker skip Gather's work, and leaves the doctor only that to check."""
    from onnxscope.engine.backends.wgpu.selfcheck import checkup, probes
    from onnxscope.engine.gpu.shaders import Shader

    checkup.probes = lambda: [probe for probe in probes.probes() if probe.op == "Gather"]
    checkup.write_cache = lambda *_: True
    Shader.source = lambda _: "@compute @workgroup_size(1) fn main() {}"


def write_and_wait(context, target):
    """Works on a staged file and in a scratch folder until it is ended, which it cannot notice, as on Windows."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with StagedFile(target) as staged, staged.path.open("wb"), ScratchFolder("scratch-", target.parent):
        context.progress("Writing")
        threading.Event().wait()
