import os

import pytest

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")


@pytest.fixture(scope="session")
def adapter():
    from onnxscope.engine.gpu.adapters import list_adapters

    if not list_adapters():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no GPU adapter")
    return list_adapters()[0]


@pytest.fixture(scope="session")
def devices(adapter):
    from onnxscope.engine.gpu.device import Device

    return {"full": Device(adapter), "minimal": Device(adapter, minimal=True)}


@pytest.fixture(scope="session", params=["full", "minimal"])
def device(request, devices):
    """The adapter as it is, and with WebGPU's default limits, no optional features and hardware's kernels."""
    return devices[request.param]
