"""The HTTPS server that sandboxed commands call."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .sandboxes import HOST, SECRET
from .system import environment, free_port, run, scratch, server

NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; keepalive_requests 100000; ssl_protocols TLSv1.3;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    scgi_temp_path temp; uwsgi_temp_path temp;
    server {
        listen 127.0.0.1:%(port)d ssl; ssl_certificate server.pem; ssl_certificate_key server.key;
        location /small { return 200 "{}"; }
        location /private {
            if ($http_authorization != "Bearer %(secret)s") { return 401; }
            return 200 "{}";
        }
        location /bulk { root .; }
    }
}
"""


@dataclass(frozen=True)
class Upstream:
    port: int
    ca: Path

    @property
    def run_options(self) -> list[str | Path]:
        return ["--resolve", f"{HOST}:443:127.0.0.1:{self.port}", "--upstream-ca", self.ca]


def certify(folder: Path) -> Path:
    """Writes server.pem and server.key, and returns the certificate of their CA."""
    new = "openssl req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    run(f"{new} -subj /CN=ca -keyout ca.key -out ca.pem".split(), cwd=folder)
    leaf = f"{new} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
    leaf += f" -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,DNS:{HOST}"
    run(leaf.split(), cwd=folder)
    return folder / "ca.pem"


@contextmanager
def start_nginx(bulk_bytes: int) -> Iterator[Upstream]:
    with scratch() as folder:
        upstream = Upstream(free_port(), certify(folder))
        (folder / "nginx.conf").write_text(NGINX % {"port": upstream.port, "secret": SECRET})
        with (folder / "bulk").open("wb") as bulk:
            bulk.truncate(bulk_bytes)
        command = ["nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
        with server(command, environment(folder), upstream.port):
            yield upstream
