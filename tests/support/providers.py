"""A real plug-in provider, on a machine without a GPU."""

import importlib.util
import os
from pathlib import Path

import pytest

from onnxscope.engine import Document, RunOptions
from support.models import make_model, noise, save_model
from support.windows import is_wine

X = {"x": noise(2, 8)}
# Neither WebGPU nor QNN has Hardmax.
ISLAND = make_model("a = Relu(x) b = Hardmax(a) c = Add(a, b) y = Tanh(c)", X)
WEBGPU = RunOptions(backend="onnxruntime", provider="webgpu")
QNN = RunOptions(backend="onnxruntime", provider="qnn")
needs_qnn = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime_qnn"), reason="QNN is not installed")

# The WebGPU plug-in rejects Debian 12's Mesa, and accepts the software driver that comes with Chromium.
_SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


def offer_a_webgpu_driver(monkeypatch):
    if is_wine():
        pytest.skip("the WebGPU plug-in for Windows cannot make a device on Wine's Direct3D 12")
    if not importlib.util.find_spec("onnxruntime_ep_webgpu") or not _SWIFTSHADER.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this needs the WebGPU plug-in and Debian's chromium")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(_SWIFTSHADER))


def offer_driver_in_worker(_):
    """For a worker that may have started before the `webgpu` fixture changed the environment."""
    os.environ["VK_ICD_FILENAMES"] = str(_SWIFTSHADER)


def opened(folder, model, inputs=X):
    document = Document(save_model(folder, model))
    document.set_inputs(arrays=inputs)
    return document
