import json
import os
import select
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from httpcore import HTTP11Connection
from httpcore._backends.sync import SyncStream

from adgrove import AdgroveError
from adgrove.client import Client, Unavailable


@contextmanager
def stand_in(status=200, body=None, tls=None):
    """Yield its URL, and the port that each request came from."""
    ports = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            ports.append(self.client_address[1])
            content = body or b'{"id": "1", "offers": []}'
            self.send_response(status)
            self.send_header("content-length", len(content))
            self.end_headers()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", ports
        finally:
            server.shutdown()


def error(code):
    return json.dumps({"error": {"code": code, "message": "Try again."}}).encode()


@pytest.mark.parametrize(
    ("body", "tries"),
    [(error("unavailable"), 1), (b"<h1>upstream reset \xff</h1>", 1), (error("overloaded"), 3)],
)
def test_a_decision_is_retried_only_if_it_cannot_have_been_logged(body, tries):
    with stand_in(503, body) as (url, requests), Client(url, "key", timeout_s=30) as client:
        assert client.decide("p", fallback="a").id is None
        assert len(requests) == tries
        with pytest.raises(Unavailable, match="503"):
            client.click("token")
        assert len(requests) == tries + 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_connection():
    with stand_in() as (url, ports), Client(url, "key", timeout_s=30) as client:
        client.decide("p")
        if (child := os.fork()) == 0:
            try:
                client.decide("p"), client.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        client.decide("p")
    assert ports[0] == ports[2] != ports[1]


def test_threads_never_close_each_other_s_connections(monkeypatch):
    """A pool closes an idle connection that has input. Here it looks late, as on a busy machine."""

    def late(work):
        return lambda *given, **named: time.sleep(0.005) or work(*given, **named)

    monkeypatch.setattr(HTTP11Connection, "handle_request", late(HTTP11Connection.handle_request))
    monkeypatch.setattr(SyncStream, "read", late(SyncStream.read))
    monkeypatch.setattr(
        "httpcore._backends.sync.is_socket_readable",
        lambda link: bool(select.select([link], [], [], 0.02)[0]),
    )
    with (
        stand_in() as (url, ports),
        Client(url, "key", timeout_s=30) as client,
        ThreadPoolExecutor(4) as threads,
    ):
        assert [own.id for own in threads.map(client.decide, "p" * 40)] == ["1"] * 40
    assert len(set(ports)) <= 4


def test_a_private_certificate_authority_can_be_trusted(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def decide(**options):
        with Client(url, "key", timeout_s=30, retries=0, **options) as client:
            return client.decide("p").id

    with stand_in(tls=tls) as (url, _):
        with pytest.raises(Unavailable, match="certificate verify failed"):
            decide()
        assert decide(verify=certificate) == "1"
        assert decide(verify=ssl.create_default_context(cafile=certificate)) == "1"
        for bad in (tmp_path / "absent.pem", key, False):
            with pytest.raises(AdgroveError, match=r"Cannot read certificates|PEM file"):
                decide(verify=bad)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert decide() == "1"
