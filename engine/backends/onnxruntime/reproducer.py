"""The settings with which reproduce.py opens the same session as this backend does."""

import importlib
from pathlib import Path

from onnxscope.engine.backends.base import Reproducer
from onnxscope.engine.backends.onnxruntime.library import OPTIMIZATION_LEVELS
from onnxscope.engine.backends.onnxruntime.providers import Provider, plug_in_version
from onnxscope.engine.records.backends import RunOptions


def ort_reproducer(provider: Provider, options: RunOptions) -> Reproducer:
    package = next((name.replace("-", "_") for name in plug_in_version(provider)), None)
    provider_options = dict(provider.options)
    # A file of the plug-in's own, such as QNN's backend library, lies elsewhere on another machine.
    plug_in_files = {}
    if package is not None:
        folder = importlib.import_module(package).__path__[0]
        for key, value in provider.options:
            if Path(value).is_relative_to(folder):
                plug_in_files[key] = Path(provider_options.pop(key)).relative_to(folder).as_posix()
    settings = {
        "provider": provider.full_name,
        "provider_options": provider_options,
        "plug_in": package,
        "plug_in_files": plug_in_files,
        "level": OPTIMIZATION_LEVELS[options.level],
        "threads": options.threads,
    }
    return Reproducer(Path(__file__).with_name("reproduce.py"), settings)
