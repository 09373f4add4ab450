import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# The quick check of a new driver would run again in each test that has a cache of its own.
os.environ["ONNXSCOPE_SELF_CHECK"] = "0"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=600)
settings.load_profile("seeded")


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


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["ONNXSCOPE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def recent_peaks(own_cache):
    """Keeps the saved peaks from growing old, which would measure them again in the middle of some test."""
    for file in Path(os.environ["ONNXSCOPE_CACHE_DIR"]).glob("ceilings-*"):
        file.touch()


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXSCOPE_CONFIG_DIR", str(tmp_path / "settings"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "desktop"))


@pytest.fixture(scope="module")
def quick(own_cache):
    from support.command import SharedWorker

    yield (commands := SharedWorker())
    commands.worker.stop()


@pytest.fixture(scope="session")
def ort_web():
    """The folder of the onnxruntime-web that scripts/test installs, on a machine that has a Chromium for it."""
    from onnxscope.engine.backends.browser.launch import find_chromium
    from onnxscope.engine.backends.browser.package import find_package
    from onnxscope.engine.records.errors import UsageError

    if sys.platform == "win32":
        pytest.skip("these tests are not set up for a browser on Windows")
    try:
        find_chromium()
        return find_package(str(Path(__file__).parent.parent / ".tools" / "onnxruntime-web")).folder
    except UsageError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture
def webgpu(adapter, monkeypatch):
    """The options for ONNX Runtime's WebGPU provider. wgpu has found its own adapter before the driver is changed."""
    from support.providers import WEBGPU, offer_a_webgpu_driver

    offer_a_webgpu_driver(monkeypatch)
    return WEBGPU


@pytest.fixture(scope="session")
def language_folders(tmp_path_factory):
    from support.language import Folders

    return Folders(tmp_path_factory.mktemp("language models"))
