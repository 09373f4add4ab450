"""Jobs that break the worker which runs them."""


def lose_the_device(_, options):
    from onnxscope.engine.runtime.sessions import choose_device

    choose_device(options, measuring=True)[0].handle.destroy()
