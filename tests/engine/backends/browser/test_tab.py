"""What the engine makes of a page that misbehaves, which a script plays here, and of parts that are missing."""

import json
import os
import random
import sys
import threading
from contextlib import suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from onnxscope.engine import DeviceError, RunOptions, UsageError
from onnxscope.engine.backends.browser.checkup import check_browsers
from onnxscope.engine.backends.browser.launch import DefaultBrowser, HeadlessChromium
from onnxscope.engine.backends.browser.messages import Failure, Opened, Ran, Tensor, decode_reply, decode_tensors
from onnxscope.engine.backends.browser.package import find_package, install_ort_web
from onnxscope.engine.backends.browser.tab import Tab, TabSettings
from onnxscope.engine.backends.selection import choose_backend
from onnxscope.engine.records.errors import OrtWebMissingError, UnsupportedError
from support.browser import make_package, put_npm_on_path
from support.command import CNN, on_linux
from support.json_values import places_in

STARTED = {"browser": "Scripted", "browser_version": "1", "threads": 1}
CLOSE = object()


def reply(**envelope):
    return json.dumps(envelope).encode() + b"\n"


class ScriptedPage:
    """A launcher whose page gives these replies in turn, and then stays silent."""

    def __init__(self, *replies):
        self._replies = replies
        self.is_closed = False

    def __call__(self, address):
        threading.Thread(target=self._play, args=(urlsplit(address),), daemon=True).start()
        return self

    def _play(self, address):
        def ask(method, name, body=None):
            connection = HTTPConnection(address.netloc)
            path = address.path.replace("page.html", name)
            connection.request(method, path, body, {"Origin": f"http://{address.netloc}"})
            return connection.getresponse()

        with suppress(OSError), ask("GET", "commands") as commands:
            lines = (line for line in commands if line.strip())
            for each, _ in zip(self._replies, lines, strict=False):
                if each is CLOSE:
                    return
                ask("POST", "reply", each)
            next((line for line in lines if b'"end"' in line), None)

    def require_running(self):
        return

    def close(self):
        self.is_closed = True


@pytest.fixture
def settings(tmp_path):
    return TabSettings(find_package(str(make_package(tmp_path))), "webgpu")


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("ONNXSCOPE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("ONNXSCOPE_BROWSER", raising=False)


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([CLOSE], "tab was closed or reloaded"),
        ([], "did not answer within 2 s.*ONNXSCOPE_MAX_BROWSER_WAIT_SECONDS"),
        ([reply(failure={"kind": "fatal", "message": "the GPU device was lost"})], "device was lost"),
        ([b"<html>"], "cannot be read"),
        ([reply(result={"load_ms": -1})], "cannot be read"),
        ([b" " * (2**20 + 1)], "ONNXSCOPE_MAX_BROWSER_REPLY_MIB"),
    ],
    ids=["closed", "silent", "lost device", "no JSON", "negative time", "too large"],
)
def test_a_failing_page_is_named_and_its_browser_closed(settings, monkeypatch, replies, message):
    monkeypatch.setenv("ONNXSCOPE_MAX_BROWSER_REPLY_MIB", "1")
    page = ScriptedPage(reply(result=STARTED), *replies)
    tab = Tab(settings, page)
    if not replies:
        monkeypatch.setenv("ONNXSCOPE_MAX_BROWSER_WAIT_SECONDS", "2")
    with pytest.raises(DeviceError, match=message):
        tab.call({"action": "open"}, Opened)
    assert tab.is_closed
    assert page.is_closed


@pytest.mark.parametrize(
    ("adapter", "kind"),
    [
        ({"vendor": "google", "architecture": "swiftshader"}, "software"),
        ({"vendor": "mesa", "is_fallback": True}, "software"),
        ({"vendor": "nvidia", "architecture": "ampere", "type": "discrete GPU"}, "discrete"),
        ({"vendor": "apple", "architecture": "metal-3"}, "unknown"),
    ],
)
def test_a_software_adapter_is_told_from_a_real_one(settings, adapter, kind):
    tab = Tab(settings, ScriptedPage(reply(result={**STARTED, "adapter": adapter})))
    tab.close()
    assert tab.adapter.type == kind


def test_a_provider_that_the_browser_lacks_is_named(settings):
    page = ScriptedPage(reply(failure={"kind": "refused", "message": "no available backend found"}))
    with pytest.raises(DeviceError, match=r"webgpu cannot start.*no available backend.*--provider wasm"):
        Tab(settings, page)
    assert page.is_closed


@pytest.mark.parametrize("size", [7, 9])
def test_outputs_of_the_wrong_length_are_refused(size):
    with pytest.raises(DeviceError, match="cannot be read"):
        decode_tensors([Tensor("y", "float32", [2])], bytes(size))


def test_damaged_replies_are_read_or_refused():
    generator = random.Random(0)
    values = [None, True, -1, 0, 1.5, 2**31, 10**400, "", "string", "\ud800", [], [2**31] * 9, [0, 2**31], [{}], {}]
    outcomes = set()
    for attempt in range(600):
        outputs = [
            {"name": "y", "type": "float32", "dims": [2, 1]},
            {"name": "label", "type": "string", "dims": [1], "strings": ["größe"]},
        ]
        result = {"latency_ms": 1.5, "outputs": outputs, "was_hidden": False}
        if attempt % 2:
            container, key = generator.choice(list(places_in(result)))
            container[key] = generator.choice(values)
        body = bytearray(reply(result=result) + bytes(8))
        if not attempt % 2:
            at = generator.randrange(len(body))
            body[at : at + generator.randrange(3)] = generator.randbytes(generator.randrange(3))
        try:
            ran, data = decode_reply(bytes(body), Ran)
            assert not isinstance(ran, Failure)
            arrays = decode_tensors(ran.outputs, data)
        except (DeviceError, UnsupportedError):
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert 0 <= ran.latency_ms < float("inf")
            assert all(list(arrays[each.name].shape) == each.dims for each in ran.outputs)
    assert outcomes == {"read", "refused"}


@on_linux
def test_a_browser_that_ends_at_once_is_quoted(settings, tmp_path, monkeypatch):
    program = tmp_path / "broken browser"
    program.write_text("#!/bin/sh\necho libnss3.so is missing >&2\n")
    program.chmod(0o755)
    monkeypatch.setenv("ONNXSCOPE_BROWSER", str(program))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with pytest.raises(DeviceError, match=r"ended unexpectedly.*libnss3\.so is missing"):
        Tab(settings, lambda address: HeadlessChromium(address, ()))
    assert not list(tmp_path.glob("onnxscope-browser-*"))


@on_linux
@pytest.mark.usefixtures("bare_machine")
def test_what_is_missing_comes_with_what_to_install(settings, monkeypatch):
    monkeypatch.delenv("BROWSER", raising=False)
    with pytest.raises(UsageError, match=r"No default browser.*--headless"):
        Tab(settings, DefaultBrowser)
    with pytest.raises(UsageError, match=r"--ort-web.*Node\.js"):
        choose_backend(RunOptions(backend="browser"), measuring=False)
    details = {check.name: check.detail for check in check_browsers(print).checks}
    assert "Node.js" in details["npm"]
    assert "apt-get install chromium" in details["headless browser"]


@pytest.mark.usefixtures("bare_machine")
def test_the_package_is_the_given_one_then_the_models_then_ours(tmp_path):
    def version(*arguments):
        return find_package(*arguments).version

    project = tmp_path / "my app é"
    make_package(tmp_path / "cache", "1.0.0")
    assert version() == "1.0.0"
    make_package(tmp_path / "node_modules", "2.0.0")
    assert version() == "2.0.0"
    shipped = make_package(project / "node_modules/@huggingface/transformers/node_modules", "3.0.0")
    assert version(None, project / "public" / "models") == "3.0.0"
    for given in (shipped, shipped / "dist", project, project / "node_modules"):
        assert version(str(given)) == "3.0.0"
    with pytest.raises(UsageError, match="holds no onnxruntime-web"):
        version(str(tmp_path / "elsewhere"))


@on_linux
@pytest.mark.usefixtures("bare_machine")
def test_npm_installs_a_copy_or_leaves_nothing(tmp_path):
    put_npm_on_path(tmp_path / "bin", works=False)
    with pytest.raises(UsageError, match=r"npm could not install.*offline"):
        install_ort_web()
    assert os.listdir(tmp_path / "cache") == []
    with pytest.raises(OrtWebMissingError, match="--install-ort-web"):
        find_package()
    put_npm_on_path(tmp_path / "bin", works=True)
    assert install_ort_web() == find_package().folder
    assert os.listdir(tmp_path / "cache") == ["onnxruntime-web"]


@on_linux
@pytest.mark.usefixtures("bare_machine")
@pytest.mark.parametrize("agrees", [True, False])
def test_a_command_on_a_terminal_offers_the_copy(tmp_path, monkeypatch, agrees):
    from onnxscope.app.commands import ort_web

    put_npm_on_path(tmp_path / "bin", works=True)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(ort_web, "confirm", lambda *_, **__: agrees)
    monkeypatch.setattr(ort_web, "install_ort_web", install_ort_web)
    found = []
    with suppress(OrtWebMissingError):
        ort_web.offering_ort_web(lambda: found.append(find_package()))
    assert bool(found) == agrees
    assert (tmp_path / "cache").exists() == agrees


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--backend browser --provider cpu --no-fallback", "The provider wasm runs every node on the CPU"),
        ("--backend browser --no-fallback --ort-web nowhere", "holds no onnxruntime-web"),
        ("--headless --provider cuda", "providers are webgpu, wasm, webnn"),
        ("--backend numpy --headless", "Use --backend browser"),
    ],
)
def test_the_flags_choose_the_browser_and_its_provider(quick, flags, message):
    assert message in quick("run", CNN, *flags.split(), status=2).stderr
