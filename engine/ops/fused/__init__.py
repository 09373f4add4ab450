"""The engine's fused operators, a file each: its NumPy function, its definition in standard ONNX, and its cost.

Importing this package imports every file in it, which registers them.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
