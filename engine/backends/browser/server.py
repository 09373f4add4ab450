"""The local server between the engine and its page.

The page holds a stream of server-sent events open, which carries the commands and shows when the page is gone.
It posts one reply to each command. Every address begins with a random token.
"""

import secrets
import select
import shutil
import socketserver
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from io import BytesIO
from pathlib import Path, PurePosixPath
from queue import Empty, SimpleQueue
from typing import Any

from onnxscope.engine.limits import BROWSER_REPLY_SIZE

_MAX_CONNECTIONS = 32
_IDLE_SECONDS = 60
_POLL_SECONDS = 0.1
_CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".wasm": "application/wasm",
}
_HEADERS = {
    # These two isolate the page, which gives it WebAssembly threads and a finer clock.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Content-Security-Policy": (
        "default-src 'self'; script-src 'self' 'wasm-unsafe-eval' blob:; style-src 'unsafe-inline'; "
        "img-src data:; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class PageServer(socketserver.ThreadingTCPServer):
    """Serves `files` by name, and nothing else, to one page on this machine."""

    daemon_threads = True
    request_queue_size = _MAX_CONNECTIONS

    def __init__(self) -> None:
        self.max_reply_bytes = BROWSER_REPLY_SIZE.value
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.token = secrets.token_urlsafe(24)
        self.files: dict[str, Path | bytes] = {}
        self.commands: SimpleQueue[bytes] = SimpleQueue()
        # A number in the place of a reply is the size of one that was refused as too large.
        self.replies: SimpleQueue[bytes | int] = SimpleQueue()
        self.awaited_replies = threading.Semaphore(0)
        self.page_claimed = threading.Lock()
        self.page_gone = threading.Event()
        self.closing = threading.Event()
        self._free_connections = threading.BoundedSemaphore(_MAX_CONNECTIONS)
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()

    @property
    def address(self) -> str:
        return f"http://{self.host}/{self.token}/page.html"

    def send(self, command: bytes) -> None:
        """Sends one line of JSON to the page, and admits one reply."""
        self.awaited_replies.release()
        self.commands.put(command)

    def close(self) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()
        self.files.clear()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._free_connections.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):  # The other side may go at any time.
                super().finish_request(request, client_address)
        finally:
            self._free_connections.release()


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = _IDLE_SECONDS
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        name = self._authorized_name()
        if name == "commands":
            self._stream_commands()
        elif name is not None:
            self._send_file(name)

    def do_POST(self) -> None:
        name = self._authorized_name()
        if name == "reply":
            self._begin(self._take_reply())
        elif name is not None:
            self._begin(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: Any) -> None:
        return

    def _authorized_name(self) -> str | None:
        """What the request asks for, or None once it has been refused."""
        server = self.server
        own_origin = f"http://{server.host}"
        # A browser leaves the origin out only of a GET.
        origins = self.headers.get_all("Origin", [own_origin] if self.command == "GET" else [])
        # Another Host means that some site has pointed its own name at this machine.
        is_own_page = self.headers.get_all("Host") == [server.host] and origins == [own_origin]
        token, _, name = self.path.removeprefix("/").partition("/")
        if is_own_page and secrets.compare_digest(token.encode(), server.token.encode()):
            return name
        self._begin(HTTPStatus.FORBIDDEN)
        return None

    def _begin(self, status: HTTPStatus, content_type: str = "text/plain", length: int | None = 0) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        if length is not None:
            self.send_header("Content-Length", str(length))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_file(self, name: str) -> None:
        content = self.server.files.get(name)
        if content is None:
            self._begin(HTTPStatus.NOT_FOUND)
            return
        content_type = _CONTENT_TYPES.get(PurePosixPath(name).suffix, "application/octet-stream")
        length = len(content) if isinstance(content, bytes) else content.stat().st_size
        with BytesIO(content) if isinstance(content, bytes) else content.open("rb") as source:
            self._begin(HTTPStatus.OK, content_type, length)
            shutil.copyfileobj(source, self.wfile)

    def _stream_commands(self) -> None:
        server = self.server
        if not server.page_claimed.acquire(blocking=False):
            self._begin(HTTPStatus.CONFLICT)
            return
        try:
            self._begin(HTTPStatus.OK, "text/event-stream", length=None)
            while not (server.closing.is_set() and server.commands.empty()):
                try:
                    self.wfile.write(b"data: %b\n\n" % server.commands.get(timeout=_POLL_SECONDS))
                except Empty:
                    # The page sends nothing here, so the socket becomes readable only by closing.
                    closed, _, _ = select.select([self.connection], [], [], 0)
                    if closed:
                        return
        finally:
            server.page_gone.set()

    def _take_reply(self) -> HTTPStatus:
        server = self.server
        declared = self.headers.get("Content-Length", "")
        if not (declared.isascii() and declared.isdecimal() and len(declared) < 20):
            return HTTPStatus.LENGTH_REQUIRED
        if not server.awaited_replies.acquire(blocking=False):
            return HTTPStatus.CONFLICT
        length = int(declared)
        if length > server.max_reply_bytes:
            server.replies.put(length)
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        body = self.rfile.read(length)
        if len(body) < length:
            return HTTPStatus.BAD_REQUEST
        server.replies.put(body)
        return HTTPStatus.OK
