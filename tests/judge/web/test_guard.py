"""Whom the server lets in. Every request here goes to the server that the test started."""

import http.client
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

SOCKET = "_nicegui_ws/socket.io/?EIO=4&transport=websocket"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def ask(server, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    connection.close()
    return response


def own(server):
    return f"http://127.0.0.1:{server.port}"


@pytest.mark.parametrize("path", ["", "problems/row-sum", SOCKET.replace("websocket", "polling")])
def test_every_request_needs_the_token(server, path):
    assert ask(server, f"/{server.token}/{path}").status == 200
    for start in ("/", "/0/", f"/{server.token[:-1]}/", f"/{server.token}0/", "/%C3%A9/"):
        assert ask(server, start + path).status == 403


def test_the_host_and_the_origin_must_be_its_own(server):
    path = f"/{server.token}/"
    assert ask(server, path, Host=f"localhost:{server.port}").status == 200
    assert ask(server, path, Origin=own(server)).status == 200
    for host in (f"other.invalid:{server.port}", "127.0.0.1", ""):
        assert ask(server, path, Host=host).status == 403
    for origin in ("http://other.invalid", "null", f"{own(server)}0"):
        assert ask(server, path, Origin=origin).status == 403
    assert ask(server, path, "POST").status == 403


def test_a_socket_is_guarded_too(server):
    path = f"/{server.token}/{SOCKET}"
    assert ask(server, path, Origin=own(server), **UPGRADE).status == 101
    assert ask(server, f"/{SOCKET}", Origin=own(server), **UPGRADE).status == 403
    assert ask(server, path, **UPGRADE).status == 403
    assert ask(server, path, Origin="http://other.invalid", **UPGRADE).status == 403
    rebound = {"Host": "other.invalid", "Origin": "http://other.invalid"}
    assert ask(server, path, **rebound, **UPGRADE).status == 403


@pytest.mark.parametrize("size", [{"Content-Length": 1 << 30}, {"Transfer-Encoding": "chunked"}])
def test_a_long_request_is_refused_before_it_is_sent(server, size):
    assert ask(server, f"/{server.token}/", "POST", Origin=own(server), **size).status == 413


def test_the_page_cannot_be_framed_or_pass_its_address_on(server):
    headers = ask(server, f"/{server.token}/").headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert headers["Referrer-Policy"] == "same-origin" and "Set-Cookie" not in headers


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's table of sockets")
def test_it_listens_on_the_loopback_address_alone(server):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [x[1] for x in rows if x[3] == "0A" and x[1].endswith(f":{server.port:04X}")]
    assert listening == [f"0100007F:{server.port:04X}"]


def test_the_browsers_command_line_lacks_the_token(start_server, tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER", f"ln -s %s {tmp_path / 'opened'}")
    server = start_server(tmp_path, "--browser")
    assert ask(server, f"/{server.token}/").status == 200
    page = Path(os.readlink(tmp_path / "opened").removeprefix("file://"))
    assert server.token not in str(page) and server.address in page.read_text()
    assert not page.parent.stat().st_mode & 0o077


def test_a_port_that_is_taken(server):
    command = [sys.executable, "-m", "anytile", "judge", "serve", "--no-browser", "--port"]
    done = subprocess.run([*command, str(server.port)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and "cannot listen on port" in done.stderr
