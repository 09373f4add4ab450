"""Shows a fault of ONNX Runtime on the small model in this folder: python reproduce.py

It needs numpy, onnxruntime and any plug-in provider that case.json names. It runs model.onnx on inputs.npz, and
compares the outputs with expected.npz. The exit status is 1 if they differ or the runtime raises an error, 0 if they
agree, and 2 if the provider is missing. A crash ends the script as it would end any program.
"""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parent


class MissingProvider(Exception):
    """The provider is not installed, or finds no device."""


def open_session(settings: dict[str, Any]) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    runtime = importlib.import_module("onnxruntime")
    runtime.set_default_logger_severity(3)
    provider = settings["provider"]
    print(f"ONNX Runtime {runtime.__version__}, {provider}, {settings['level']}", flush=True)
    options = runtime.SessionOptions()
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, settings["level"])
    options.intra_op_num_threads = settings["threads"]
    provider_options = dict(settings["provider_options"])
    providers = None
    if settings["plug_in"]:
        plug_in = importlib.import_module(settings["plug_in"])
        runtime.register_execution_provider_library(provider, plug_in.get_library_path())
        for key, path in settings["plug_in_files"].items():
            provider_options[key] = str(Path(plug_in.__path__[0], path))
        devices = [each for each in runtime.get_ep_devices() if each.ep_name == provider]
        if not devices:
            raise MissingProvider(f"{provider} finds no device")
        accelerators = [each for each in devices if each.device.type != runtime.OrtHardwareDeviceType.CPU]
        options.add_provider_for_devices((accelerators or devices)[:1], provider_options)
    elif provider in runtime.get_available_providers():
        providers = [(provider, provider_options)]
    else:
        raise MissingProvider(f"this ONNX Runtime has no {provider}")
    session = runtime.InferenceSession(str(FOLDER / "model.onnx"), options, providers=providers, enable_fallback=False)
    if session.get_providers()[0] != provider:
        raise MissingProvider(f"{provider} did not start")
    return session


def read_arrays(name: str) -> dict[str, Any]:
    with np.load(FOLDER / name) as archive:
        # Members are named in full, or NumPy would take a tensor called "x.npy" for one called "x".
        arrays = {key: archive[f"{key}.npy"] for key in archive.files}
    return {key: array.astype(object) if array.dtype.kind == "U" else array for key, array in arrays.items()}


def run(session: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """The outputs by name. The files hold a sequence's items as NAME.0, NAME.1, and so on."""
    feeds: dict[str, Any] = {}
    for each in session.get_inputs():
        if each.type.startswith("seq"):
            keys = (f"{each.name}.{index}" for index in range(len(inputs)))
            feeds[each.name] = [inputs[key] for key in keys if key in inputs]
        else:
            feeds[each.name] = inputs.get(each.name)
    outputs = {}
    for each, value in zip(session.get_outputs(), session.run(None, feeds), strict=True):
        if not isinstance(value, list):
            outputs[each.name] = value
        elif value and isinstance(value[0], dict):
            outputs[each.name] = np.array([list(row.values()) for row in value], np.float32)
            outputs[f"{each.name}.keys"] = np.array(list(value[0]))
        else:
            outputs.update({f"{each.name}.{index}": item for index, item in enumerate(value)})
    return outputs


def error_of(got: Any, expected: Any, masked_below: float) -> float:
    """max|got - expected| / max|expected|, or infinity for another shape, other text, or NaN in other places."""
    if got is None or got.shape != expected.shape:
        return np.inf
    if expected.dtype.kind == "O":
        return 0.0 if np.array_equal(got, expected) else np.inf
    got = got.astype(np.float64)
    expected = expected.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return np.inf
    error = 0.0
    # The huge values of an attention mask would hide any error in the others, so those are also compared alone.
    for chosen in (finite, finite & (expected > masked_below)):
        difference = np.abs(got[chosen] - expected[chosen]).max(initial=0)
        scale = np.abs(expected[chosen]).max(initial=0)
        if difference:
            error = max(error, float(difference / scale) if scale else np.inf)
    return error


def main() -> int:
    case = json.loads((FOLDER / "case.json").read_text("utf-8"))
    inputs = read_arrays("inputs.npz")
    try:
        outputs = run(open_session(case["settings"]), inputs)
    except (ImportError, MissingProvider) as failure:
        print(f"Cannot run here: {failure}")
        return 2
    except Exception as failure:  # ONNX Runtime's errors share no base class.
        print(f"FAULT: ONNX Runtime raised {str(failure)!a}")
        return 1
    tolerance = case["fault"]["tolerance"]
    status = 0
    for name, expected in read_arrays("expected.npz").items():
        error = error_of(outputs.get(name), expected, case["masked_below"])
        if error > tolerance:
            status = 1
        print(f"{'FAULT' if error > tolerance else 'ok'}: {name!a} has error {error:.1e}, tolerance {tolerance:.1e}")
    return status


if __name__ == "__main__":
    sys.exit(main())
