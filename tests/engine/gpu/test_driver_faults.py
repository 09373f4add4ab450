"""What real drivers do wrong, injected into the one at hand."""

import threading
import time
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest

from onnxscope.engine import DeviceError, RunOptions, UsageError, limits
from onnxscope.engine.backends import selection
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu import backend, devices
from onnxscope.engine.backends.wgpu.backend import WgpuBackend
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.gpu import adapters, queue, submits
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.timestamps import Timestamps
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.profile.measure import measure
from onnxscope.engine.records.measuring import MeasureOptions
from onnxscope.engine.text.backends import describe_adapter
from support.models import assert_same, floats, make_model, noise, to_program

X = noise(4, 64)


def chain(length):
    steps = " ".join(f"t{at + 1} = Add(t{at}, one)" for at in range(length))
    return to_program(make_model(f"t0 = Identity(x) {steps}", {"x": X}, {"one": floats(1)}, f"t{length}"))


def profile_on(device):
    measuring = MeasureOptions(warmup=0, runs=3)
    return measure(WgpuBackend(device), chain(3), Feeds((X,), (), 0), measuring, print).profile("", ())


@pytest.fixture(params=["sleeping", "polling"])
def own_device(request, adapter):
    """A device to break, which waits as a software adapter does or as a GPU does."""
    device = Device(adapter, "hardware")
    device.queue.on_cpu = request.param == "sleeping"
    return device


def test_submits_are_cut_by_passes_and_by_work():
    tiny = SimpleNamespace(flops=0, bytes=64)
    heavy = SimpleNamespace(flops=10**10, bytes=0)
    endless = SimpleNamespace(flops=10**13, bytes=0)

    def lengths(dispatches, starts_early=False, has_pass_each=False):
        cut = submits.cut_into_submits(dispatches, starts_early=starts_early, has_pass_each=has_pass_each)
        assert all(one.stop == following.start for one, following in pairwise(cut))
        return [each.stop - each.start for each in cut]

    assert lengths([tiny] * 2053) == [2053]
    assert lengths([tiny] * 2053, has_pass_each=True) == [512, 512, 512, 512, 5]
    assert lengths([tiny] * 2053, starts_early=True) == [64, 128, 256, 512, 1024, 69]
    assert lengths([tiny] * 2053, starts_early=True, has_pass_each=True) == [64, 128, 256, 512, 512, 512, 69]
    assert lengths([tiny] * 70, starts_early=True) == [70]
    assert lengths([heavy] * 5 + [endless, tiny]) == [2, 2, 1, 1, 1]


def test_work_starts_while_the_rest_is_encoded(own_device, monkeypatch):
    session = WgpuSession(chain(230), own_device)
    session.run([X])
    driver = own_device.queue.driver
    encoder_class = type(driver.encoder())
    compute = encoder_class.compute
    submit = driver.submit
    passes = [0]

    def count_pass(*arguments):
        passes[-1] += 1
        compute(*arguments)

    def count_submit(commands):
        passes.append(0)
        submit(commands)

    monkeypatch.setattr(encoder_class, "compute", count_pass)
    monkeypatch.setattr(driver, "submit", count_submit)
    trace = Trace(detailed=True)
    assert_same(session.run([X], trace=trace), [X + 230])
    # Each has one more pass, for its receipt.
    assert passes[:3] == [65, 129, 39]
    assert trace.submits == 3
    assert all(kernel.time_ms > 0 for kernel in trace.kernels)


@pytest.mark.parametrize("dropped", [0, 1], ids=["first", "last"])
def test_a_submit_that_a_watchdog_drops_is_an_error_and_no_stale_result(own_device, monkeypatch, dropped):
    session = WgpuSession(chain(100), own_device)
    session.run([X])
    submit = own_device.queue.driver.submit
    numbers = iter(range(10))
    monkeypatch.setattr(own_device.queue.driver, "submit", lambda each: next(numbers) == dropped or submit(each))
    with pytest.raises(DeviceError, match="watchdog"):
        session.run([X * 2])
    assert own_device.has_failed


def test_a_pass_that_is_ended_early_is_noticed_though_the_copies_after_it_run(own_device, monkeypatch):
    session = WgpuSession(chain(4), own_device)
    encoder_class = type(own_device.queue.driver.encoder())
    compute = encoder_class.compute
    monkeypatch.setattr(encoder_class, "compute", lambda self, commands, queries: compute(self, commands[:2], queries))
    with pytest.raises(DeviceError, match="watchdog"):
        session.run([X])


@pytest.mark.parametrize(("is_answered", "message"), [(False, "may have hung"), (True, "was lost")])
def test_a_hung_or_lost_device_ends_the_wait(own_device, monkeypatch, is_answered, message):
    session = WgpuSession(chain(2), own_device)
    session.run([X])
    mapping = SimpleNamespace(answered=threading.Event(), succeeded=False, unmap=lambda: None)
    if is_answered:
        mapping.answered.set()
    real_map = own_device.queue.driver.map
    monkeypatch.setattr(
        own_device.queue.driver, "map", lambda buffer, writable: real_map(buffer, writable) if writable else mapping
    )
    monkeypatch.setenv("ONNXSCOPE_MAX_GPU_WAIT_SECONDS", "0")
    with pytest.raises(DeviceError, match=message):
        session.run([X])
    assert own_device.has_failed


def test_a_short_wait_on_a_gpu_never_sleeps_or_blocks_in_the_driver(adapter, monkeypatch):
    device = Device(adapter)
    device.queue.on_cpu = False
    session = WgpuSession(chain(5), device)
    monkeypatch.setattr(device.queue.driver, "sleep_until", None)
    # A clock that stands still keeps the wait short on a busy machine too.
    monkeypatch.setattr(queue, "time", SimpleNamespace(perf_counter=lambda: 0.0, sleep=None))
    assert_same(session.run([X]), [X + 5])


def test_an_interrupted_wait_leaves_the_session_usable(own_device, monkeypatch):
    session = WgpuSession(chain(5), own_device)
    session.run([X])

    def interrupt():
        raise KeyboardInterrupt

    # The first poll maps the upload buffer.
    polls = iter([own_device.queue.driver.poll, interrupt])
    with monkeypatch.context() as patch:
        patch.setattr(own_device.queue.driver, "poll", lambda: next(polls)())
        with pytest.raises(KeyboardInterrupt):
            session.run([X])
    assert_same(session.run([X * 2]), [X * 2 + 5])


_BAD_CLOCKS = {
    "gave a time of zero": lambda passes: [(0.0, 0.0)] * len(passes),
    "ran backwards": lambda passes: [(end, begin) for begin, end in passes],
    "overlapped": lambda passes: [(0.0, end) for _, end in passes],
    "ran faster than the host's clock": lambda passes: [(1e6 * begin, 1e6 * end) for begin, end in passes],
}


def spoil_timestamps(monkeypatch, spoil):
    collect = Timestamps.collect
    monkeypatch.setattr(Timestamps, "collect", lambda self: spoil(collect(self)))


@pytest.mark.parametrize("fault", _BAD_CLOCKS)
def test_bad_timestamps_give_way_to_the_hosts_clock(adapter, monkeypatch, fault):
    spoil_timestamps(monkeypatch, _BAD_CLOCKS[fault])
    profile = profile_on(Device(adapter))
    assert {kernel.clock for kernel in profile.kernels} == {"host"}
    assert all(kernel.time_ms > 0 for kernel in profile.kernels)
    assert profile.gpu_span_ms is None
    assert sum(f"timestamps {fault}" in note for note in profile.notes) == 1


def test_peaks_from_bad_timestamps_are_not_cached(adapter, monkeypatch, tmp_path):
    monkeypatch.setenv("ONNXSCOPE_CACHE_DIR", str(tmp_path))
    spoil_timestamps(monkeypatch, _BAD_CLOCKS["gave a time of zero"])
    start = time.perf_counter()
    peaks = WgpuBackend(Device(adapter)).peaks()
    # A software adapter cannot have done more than a processor does. A made-up time gave petaflops.
    assert adapter.info.type != "software" or peaks.gflops < 1e4
    assert 0 < peaks.dispatch_ms < 1000 * (time.perf_counter() - start)
    assert len(list(tmp_path.glob("ceilings-*"))) == 1
    # The host's clock measured them, so a device with good timestamps does not take them.
    monkeypatch.setattr(backend, "measure_peaks", lambda _: replace(peaks, gflops=1.0))
    assert WgpuBackend(Device(adapter)).peaks().gflops == 1.0


def refuse_a_device(**_):
    raise RuntimeError("Request device failed (3): Parent device is lost")


def broken_copy(adapter, **info):
    handle = SimpleNamespace(limits=adapter.handle.limits, request_device_sync=refuse_a_device)
    return adapters.Adapter(replace(adapter.info, **{"name": "Broken 9000", "type": "discrete", **info}), handle)


def offer(monkeypatch, *found):
    for module in (adapters, backend, selection):
        monkeypatch.setattr(module, "list_adapters", lambda: found)


def test_a_broken_adapter_gives_way_to_the_next(adapter, monkeypatch):
    offer(monkeypatch, broken_copy(adapter), adapter)
    chosen, note = selection.choose_backend(RunOptions(), measuring=True)
    assert chosen.adapter == adapter.info
    assert "Broken 9000 [Vulkan, discrete] cannot be used" in note
    assert "Parent device is lost" in note
    assert [each.adapter.name for each in WgpuBackend.choices()] == [adapter.info.name, "Broken 9000"]
    with pytest.raises(DeviceError, match="Parent device is lost"):
        selection.choose_backend(RunOptions(adapter="Broken"), measuring=True)


def test_a_card_whose_first_api_is_broken_runs_under_its_second(adapter, monkeypatch):
    offer(monkeypatch, replace(broken_copy(adapter), other_apis=(adapter,)))
    assert devices.open_device("Broken")[0].adapter == adapter


def test_with_only_broken_adapters_auto_means_numpy(adapter, monkeypatch):
    offer(monkeypatch, broken_copy(adapter))
    chosen, note = selection.choose_backend(RunOptions(), measuring=True)
    assert chosen.name == "numpy"
    assert "cannot be used" in note
    with pytest.raises(DeviceError, match="--backend numpy"):
        selection.choose_backend(RunOptions(backend="wgpu"), measuring=True)


def described(name, api, ids=(0x10DE, 0x2684), driver="", kind="DiscreteGPU"):
    vendor, device = ids
    info = {"device": name, "backend_type": api, "vendor_id": vendor, "device_id": device}
    return SimpleNamespace(info={**info, "description": driver, "adapter_type": kind}, features=())


def test_each_card_is_listed_once_and_equal_cards_can_be_told_apart(monkeypatch):
    found = adapters.arrange_adapters(
        [
            described("Basic Render Driver", "D3D12", (0x1414, 0x8C), kind="CPU"),
            described("GeForce 4090", "D3D12"),
            described("GeForce 4090", "D3D12"),
            described("RTX 4090", "Vulkan", driver="560.94"),
            described("RTX 4090", "Vulkan", driver="560.94"),
            described("RTX 4090/PCIe", "OpenGL"),
        ]
    )
    offer(monkeypatch, *found)
    listed = [(each.info.name, each.info.api) for each in found]
    assert listed == [("RTX 4090", "Vulkan"), ("RTX 4090 #2", "Vulkan"), ("Basic Render Driver", "D3D12")]
    assert [adapters.choose_adapter(describe_adapter(each.info)) for each in found] == list(found)
    assert adapters.choose_adapter("#2") is found[1]
    assert found[0].tuning_file() != found[1].tuning_file()
    direct = adapters.choose_adapter("dx12")
    assert direct is found[0].other_apis[0]
    assert direct.info.driver == "560.94"
    assert direct.tuning_file() != found[0].tuning_file()
    with pytest.raises(UsageError, match=r"GeForce 4090 #2 \[D3D12"):
        adapters.choose_adapter("Radeon")


def test_a_new_macos_is_a_new_driver(monkeypatch):
    def adapter_on(release):
        monkeypatch.setattr(adapters, "sys", SimpleNamespace(platform="darwin"))
        monkeypatch.setattr("platform.mac_ver", lambda: (release, (), "arm64"))
        metal = described("Apple M2", "Metal", (0, 0), kind="IntegratedGPU")
        molten = described("Apple M2", "Vulkan", (0x106B, 7), "MoltenVK 1.2", "IntegratedGPU")
        (only,) = adapters.arrange_adapters([molten, metal])
        return only

    assert adapter_on("15.1").info.driver == "macOS 15.1"
    assert adapter_on("15.1").findings_file() != adapter_on("15.2").findings_file()


@pytest.mark.parametrize("kind", ["discrete", "integrated"])
def test_an_integrated_gpus_buffers_count_as_the_hosts_memory(adapter, monkeypatch, kind):
    device = Device(replace(adapter, info=replace(adapter.info, type=kind)))
    monkeypatch.setenv("ONNXSCOPE_MAX_MEMORY_MIB", "1")
    if kind == "discrete":
        assert device.buffers.storage(2**21, "activation").size == 2**21
    else:
        with pytest.raises(DeviceError, match="over the limit of 1"):
            device.buffers.storage(2**21, "activation")


def test_the_machines_memory_is_known_without_sysconf(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**28))
    monkeypatch.delattr("os.sysconf", raising=False)
    assert limits._machine_memory.__wrapped__() == 2**28
