"""The page's server refuses all but its own page. Each test speaks only to the server that it has started."""

import socket
from http.client import HTTPConnection

import pytest

from onnxscope.engine.backends.browser.server import PageServer


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("ONNXSCOPE_MAX_BROWSER_REPLY_MIB", "1")
    (tmp_path / "model.onnx").write_bytes(b"weights")
    (tmp_path / "other.txt").write_text("not of this run")
    server = PageServer()
    server.files["0/model.onnx"] = tmp_path / "model.onnx"
    yield server
    server.close()


def request(server, name, method="GET", body=None, token=None, **changed):
    """Asks as the page does, except for the headers that are changed. None leaves one out."""
    headers = {"Host": server.host, "Origin": f"http://{server.host}"}
    if body is not None:
        headers["Content-Length"] = str(len(body))
    headers |= {name.replace("_", "-"): value for name, value in changed.items()}
    connection = HTTPConnection(*server.server_address, timeout=30)
    connection.putrequest(method, f"/{server.token if token is None else token}/{name}", skip_host=True)
    for header, value in headers.items():
        if value is not None:
            connection.putheader(header, value)
    connection.endheaders(body)
    return connection.getresponse()


def test_it_listens_on_loopback_with_a_token_of_its_own(server):
    other = PageServer()
    other.close()
    assert server.socket.getsockname()[0] == "127.0.0.1"
    assert len(server.token) >= 32
    assert server.token != other.token


def test_its_own_page_gets_the_files_of_the_run(server):
    response = request(server, "0/model.onnx", Origin=None)
    assert response.status == 200
    assert response.read() == b"weights"
    assert response.getheader("Access-Control-Allow-Origin") is None


def test_no_other_file_is_served(server, tmp_path):
    for name in ("", "0/", "0/other.txt", "0/../other.txt", "0/%2e%2e/other.txt", str(tmp_path / "other.txt")):
        assert request(server, name).status == 404


def test_a_wrong_token_host_or_origin_is_refused(server):
    server.send(b"{}")
    port = server.server_address[1]
    strangers = [
        *({"token": token} for token in ("", "x" * 32, server.token[:-1], server.token + "x")),
        *({"Host": host} for host in (None, f"site.invalid:{port}", f"localhost:{port}", "127.0.0.1")),
        *({"Origin": origin} for origin in ("http://site.invalid", "null", "http://127.0.0.1")),
    ]
    for stranger in strangers:
        assert request(server, "0/model.onnx", **stranger).status == 403
        assert request(server, "commands", **stranger).status == 403
        assert request(server, "reply", "POST", b"", **stranger).status == 403
    assert request(server, "reply", "POST", b"", Origin=None).status == 403
    assert server.replies.empty()
    assert not server.page_claimed.locked()


def test_only_one_page_gets_the_commands(server):
    server.send(b"{}")
    first = request(server, "commands")
    assert first.readline() == b"data: {}\n"
    assert request(server, "commands").status == 409
    assert not server.page_gone.is_set()


def test_each_command_admits_one_reply(server):
    assert request(server, "reply", "POST", b"").status == 409
    server.send(b"{}")
    assert request(server, "reply", "POST", b"answer").status == 200
    assert request(server, "reply", "POST", b"").status == 409
    assert server.replies.get_nowait() == b"answer"
    assert server.replies.empty()


def test_a_reply_needs_a_length_within_the_limit(server):
    server.send(b"{}")
    for length in (None, "-1", "1e3", "9" * 30):
        assert request(server, "reply", "POST", Content_Length=length).status == 411
    # The refusal comes before any of the body is sent.
    assert request(server, "reply", "POST", Content_Length=str(2**20 + 1)).status == 413


def test_nothing_can_be_uploaded(server):
    assert request(server, "0/model.onnx", "POST", b"").status == 404
    assert request(server, "0/model.onnx", "PUT", b"").status == 501


def test_closing_it_ends_the_stream_and_the_socket(server):
    stream = request(server, "commands")
    server.close()
    assert stream.read() == b""
    assert server.socket.fileno() == -1


def test_connections_past_the_limit_are_dropped(server):
    idle = [socket.create_connection(server.server_address, timeout=30) for _ in range(33)]
    assert idle[-1].recv(1) == b""
    for connection in idle:
        connection.close()
