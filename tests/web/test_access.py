"""Who may use the server."""

import ssl
import stat
import sys

import pytest

from duomic.tools.sandbox import Mosquitto
from duomic.web import api
from duomic.web.access import Access
from rigs.broker import certificates
from rigs.web import Server


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with (
        Mosquitto(folder) as broker,
        Server(
            folder, "web", "--host", "127.0.0.1", "--port", broker.port, "--name", "Desk.invalid"
        ) as running,
    ):
        yield running


def test_everything_but_the_static_files_needs_the_token(server):
    paths = [
        "/",
        *(route.path.replace(api._DEVICE, "/api/devices/a").partition("{")[0] for route in api.routes),
    ]
    for path in paths:
        for token in ("", server.token[:-1], "%C3%A9%FF"):
            assert server.fetch(path, token=token)[0] == 401
    status, page, headers = server.fetch("/")
    assert status == 200 and "app.js" in page
    assert "default-src 'self'" in headers["Content-Security-Policy"] and not headers["Set-Cookie"]
    assert server.fetch("/static/app.js", token="")[0] == 200
    for path in ("/static/../access.py", "/static/%2e%2e/access.py", "/static/../api/history"):
        assert server.fetch(path, token="")[0] in (401, 403, 404)


def test_another_host_or_origin_is_refused_even_with_the_token(server):
    for host in ("localhost", "127.0.0.1", "desk.invalid"):
        host += f":{server.port}"
        assert server.fetch("/api/history", Host=host, Origin=f"http://{host}")[0] == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "localhost:x", "["):
        assert server.fetch("/api/history", Host=host)[0] in (400, 403)
    for origin in ("http://other.example", "null", "", f"http://127.0.0.1:{server.port + 1}"):
        for path in ("/api/history", "/api/feed"):
            assert server.fetch(path, Origin=origin)[0] == 403


def test_bad_requests_get_a_message(server):
    for body in (b"", b"\xff", b"[" * 9999, b"{}"):
        assert server.fetch("/api/setup", body)[0] == 400
    assert "offline" in server.fetch("/api/devices/nobody/set/mute", b'"ON"')[1]
    assert "is empty" in server.fetch("/api/files", b"")[1]


def test_by_default_it_listens_on_loopback_with_a_private_lasting_token(tmp_path):
    first, second = Access.open(None), Access.open(None)
    with first.listener, second.listener:
        assert first.listener.getsockname()[0] == second.listener.getsockname()[0] == "127.0.0.1"
        assert first.token == second.token and first.url != second.url
    assert stat.S_IMODE((tmp_path / "duomic/web.token").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--listen 0.0.0.0:0", "--plain-http"),
        ("--listen [::]:0", "--plain-http"),
        ("--listen 8765", "HOST:PORT"),
        ("--listen localhost:99999", "HOST:PORT"),
        ("--https-cert missing.pem", "cannot load --https-cert"),
        ("--https-key a.pem", "add --https-cert"),
    ],
)
def test_an_unsafe_or_bad_address_is_refused(refused, arguments, message):
    assert message in refused("web", "--host", "127.0.0.1", *arguments.split())


def test_a_taken_port_a_bad_token_and_a_missing_extra_are_named(server, refused, tmp_path, monkeypatch):
    assert "in use" in refused("demo", "--web", "--listen", f"127.0.0.1:{server.port}")
    (tmp_path / "duomic/web.token").write_text("")
    assert "delete it" in refused("demo", "--web")
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    assert "duomic[web]" in refused("demo", "--web")


def test_https(tmp_path, broker):
    certificates(tmp_path, "page")
    arguments = "--https-cert", tmp_path / "page.crt", "--https-key", tmp_path / "page.key"
    with Server(
        tmp_path, "web", "--host", "127.0.0.1", "--port", broker.port, *arguments, listen="localhost"
    ) as server:
        assert server.url.startswith("https://localhost:")
        assert server.fetch("/", context=ssl.create_default_context(cafile=tmp_path / "ca.crt"))[0] == 200
