"""A real nginx with TLS. Only the addresses and the certificate differ from the manual's."""

import re
import ssl
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from .database import free_port, program

MANUAL = Path(__file__).parents[2] / "docs" / "deployment.md"


@contextmanager
def in_front_of(servers, folder, eventually):
    """Yield a client that trusts the proxy's certificate."""
    port = free_port()
    certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop"
    certify += " -addext subjectAltName=IP:127.0.0.1 -out ads.pem -keyout ads.key"
    subprocess.run([program("openssl"), *certify.split()], cwd=folder, check=True)
    settings = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    # First, since a server's port or the folder's name may hold these digits too.
    settings = settings.replace("443", f"127.0.0.1:{port}")
    upstream = "".join(f"server 127.0.0.1:{server.port};" for server in servers)
    settings = re.sub(r"(server [\d.]+:8000;\s*)+", upstream, settings)
    settings = settings.replace("/etc/ssl", str(folder))
    for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"):
        settings += f"{kind}_temp_path {kind};"
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\n"
        f"http {{ access_log off; {settings} }}"
    )
    command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    how = {"headers": servers[0].http.headers, "timeout": 60, "trust_env": False}
    trust = ssl.create_default_context(cafile=folder / "ads.pem")

    def is_up():
        assert process.poll() is None
        with suppress(httpx.ConnectError):
            return client.get("/healthz")

    with (
        subprocess.Popen(command) as process,
        httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, **how) as client,
    ):
        try:
            eventually(is_up)
            yield client
        finally:
            process.terminate()
