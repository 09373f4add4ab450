"""A browser tab in which onnxruntime-web runs, with the server that drives it."""

import itertools
import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty
from typing import Literal

import msgspec
import onnx

from onnxscope.engine.backends.browser.launch import DefaultBrowser, HeadlessChromium, Launcher, flags_to_try
from onnxscope.engine.backends.browser.messages import Adapter, Failure, Result, Started, decode_reply
from onnxscope.engine.backends.browser.package import OrtWebPackage
from onnxscope.engine.backends.browser.server import PageServer
from onnxscope.engine.backends.onnxruntime.library import describe_error
from onnxscope.engine.backends.scope import current_scope
from onnxscope.engine.limits import BROWSER_REPLY_SIZE, BROWSER_WAIT
from onnxscope.engine.records.backends import AdapterInfo, ProviderOptions
from onnxscope.engine.records.errors import DeviceError, InternalError, ModelError

_POLL_SECONDS = 0.05
_FAREWELL_SECONDS = 1.0
_HINT_SECONDS = 15.0
# With a driver that it cannot use, Chromium may hang. The next flags are tried after this long.
_TRIAL_SECONDS = 45
# Opening it starts the runtime and its device, so that neither counts as a model's load.
_FIRST_MODEL = '<ir_version: 8, opset_import: ["" : 17]> first (float[4] x) => (float[4] y) { y = Relu(x) }'
_SOFTWARE_ADAPTER = re.compile(r"swiftshader|llvmpipe|lavapipe|basic render|\b(warp|software|cpu)\b", re.IGNORECASE)
_ADAPTER_TYPES: dict[str, Literal["discrete", "integrated"]] = {
    "discrete GPU": "discrete",
    "integrated GPU": "integrated",
}
_FEATURES = ("shader-f16", "subgroups", "timestamp-query")
_BOOLEANS = {"true": True, "false": False}

_log = logging.getLogger("onnxscope")


@dataclass(frozen=True)
class TabSettings:
    """All that is fixed when onnxruntime-web starts. Sessions with the same settings share a tab."""

    package: OrtWebPackage
    provider: str
    provider_options: ProviderOptions = ()
    threads: int = 0
    headless: bool = False


class Tab:
    """A page with onnxruntime-web, and its server. Making one waits until the runtime has started."""

    def __init__(self, settings: TabSettings, launch: Callable[[str], Launcher], *, is_trial: bool = False) -> None:
        self.settings = settings
        self._is_trial = is_trial
        self.is_closed = False
        self._numbers = itertools.count()
        self._dropped: list[int] = []
        self._launcher: Launcher | None = None
        self._server = PageServer()
        try:
            self._started = self._start(launch)
        except BaseException:
            self.close(finished=False)
            raise
        self._is_trial = False

    @property
    def browser(self) -> str:
        return self._started.browser

    @property
    def browser_version(self) -> str:
        return self._started.browser_version

    @property
    def threads(self) -> int:
        return self._started.threads

    @property
    def adapter(self) -> AdapterInfo | None:
        adapter = self._started.adapter
        return None if adapter is None else _adapter_info(adapter, self.browser)

    def new_session_id(self) -> int:
        return next(self._numbers)

    def serve(self, name: str, content: Path | bytes) -> str:
        """Lets the page fetch this, and returns the name."""
        self._server.files[name] = content
        return name

    def drop(self, session_id: int) -> None:
        """Has a session released along with the next command, so that a finalizer may call this."""
        self._dropped.append(session_id)

    def call(self, command: Mapping[str, object], kind: type[Result]) -> tuple[Result, bytes]:
        """Has the page do something. Returns its answer, and the bytes that follow it."""
        answer, data = self._exchange(command, kind)
        if isinstance(answer, Failure):
            raise ModelError(f"onnxruntime-web cannot run this: {_describe_failure(answer)}")
        return answer, data

    def _exchange(self, command: Mapping[str, object], kind: type[Result]) -> tuple[Result | Failure, bytes]:
        """Sends a command, and returns the answer or a refusal. Any other failure closes the tab."""
        dropped = self._dropped
        self._dropped = []
        self._withdraw_files(dropped)
        try:
            self._server.send(msgspec.json.encode({**command, "dropped": dropped}))
            answer, data = decode_reply(self._wait_for_reply(), kind)
        except BaseException:
            # A late reply would be taken for that of the next command.
            self.close(finished=False)
            raise
        if isinstance(answer, Failure) and answer.kind == "fatal":
            self.close(finished=False)
            raise DeviceError(f"The run in the browser failed: {_describe_failure(answer)}")
        return answer, data

    def close(self, finished: bool = True) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        server = self._server
        try:
            if finished and server.page_claimed.locked():
                server.send(b'{"action": "end"}')
                server.page_gone.wait(_FAREWELL_SECONDS)
        finally:
            server.close()
            if self._launcher is not None:
                self._launcher.close()

    def _start(self, launch: Callable[[str], Launcher]) -> Started:
        settings = self.settings
        entry_point = settings.package.entry_point(settings.provider)
        for path in (entry_point, *settings.package.runtime_files()):
            self.serve(f"ort/{path.name}", path)
        for name in ("page.html", "page.js"):
            self.serve(name, Path(__file__).with_name(name))
        options = {key: _BOOLEANS.get(value, value) for key, value in settings.provider_options}
        command = {
            "action": "start",
            "entry_point": f"./ort/{entry_point.name}",
            "provider": {**options, "name": settings.provider},
            "threads": settings.threads,
            "model": self.serve("first.onnx", onnx.parser.parse_model(_FIRST_MODEL).SerializeToString()),
        }
        self._launcher = launch(self._server.address)
        started, _ = self._exchange(command, Started)
        if isinstance(started, Failure):
            reason = _describe_failure(started)
            advice = "" if settings.provider == "wasm" else " Try another browser, or --provider wasm."
            raise DeviceError(f"The provider {settings.provider} cannot start in this browser ({reason}).{advice}")
        return started

    def _withdraw_files(self, session_ids: Sequence[int]) -> None:
        folders = tuple(f"{number}/" for number in session_ids)
        for name in [name for name in self._server.files if name.startswith(folders)]:
            del self._server.files[name]

    def _wait_for_reply(self) -> bytes:
        assert self._launcher is not None
        server = self._server
        limit = BROWSER_WAIT.value
        start = time.monotonic()
        needs_hint = not self.settings.headless
        while True:
            try:
                reply = server.replies.get(timeout=_POLL_SECONDS)
            except Empty:
                pass
            else:
                if isinstance(reply, bytes):
                    return reply
                BROWSER_REPLY_SIZE.check(reply, "The page's reply takes")
            if server.page_gone.is_set():
                raise DeviceError("The browser's tab was closed or reloaded during the run, or it crashed.")
            has_connected = server.page_claimed.locked()
            if not has_connected:
                self._launcher.require_running()
            waited = time.monotonic() - start
            if needs_hint and not has_connected and waited > _HINT_SECONDS:
                needs_hint = False
                _log.warning("Waiting for the browser. If no tab has opened, open %s yourself.", server.address)
            if self._is_trial and waited > _TRIAL_SECONDS:
                raise DeviceError(f"The provider did not start within {_TRIAL_SECONDS} s.")
            if waited > limit:
                what = "answer" if has_connected else "open the page"
                raise DeviceError(
                    f"The browser did not {what} within {limit:,} s. If it needs longer, raise {BROWSER_WAIT.variable}."
                )


def shared_tab(settings: TabSettings) -> Tab:
    """The tab with these settings. It is opened on first use, and closed at the end of the user's request."""
    resources = current_scope().resources
    tab = resources.get(settings)
    if not isinstance(tab, Tab) or tab.is_closed:
        tab = resources[settings] = _open_tab(settings)
    return tab


def _open_tab(settings: TabSettings) -> Tab:
    if not settings.headless:
        return Tab(settings, DefaultBrowser)
    *preferred, last = flags_to_try(settings.provider)
    for flags in preferred:
        try:
            return Tab(settings, partial(HeadlessChromium, flags=flags), is_trial=True)
        except InternalError:
            raise
        except DeviceError as error:
            _log.warning("The headless browser cannot use the GPU, so it takes a software adapter. %s", error)
    return Tab(settings, partial(HeadlessChromium, flags=last))


def _describe_failure(failure: Failure) -> str:
    return describe_error(RuntimeError(failure.message))


def _adapter_info(adapter: Adapter, browser: str) -> AdapterInfo:
    name = adapter.description or f"{adapter.vendor} {adapter.architecture}".strip() or "an unnamed adapter"
    is_software = adapter.is_fallback or _SOFTWARE_ADAPTER.search(f"{name} {adapter.architecture} {adapter.type}")
    return AdapterInfo(
        name=name,
        type="software" if is_software else _ADAPTER_TYPES.get(adapter.type, "unknown"),
        api=f"WebGPU in {browser}",
        driver=adapter.driver or "unknown driver",
        features=tuple(feature for feature in _FEATURES if feature in adapter.features),
    )
