"""Real nginx and Traefik, which end HTTPS before a hub's proxy as they do in a cluster."""

import os
import socket
import ssl
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from sandbox.errors import SandboxError
from sandbox.host import apt
from sandbox.host.conda import ensure_prefix
from sandbox.layout import CACHE
from sandbox.ports import LOOPBACK, url
from sandbox.process import last_lines, wait_for

Command = Sequence[str | Path]


def _nginx(
    folder: Path, port: int, upstream: int, certificate: Path, seconds: int, body_size: str
) -> Command:
    """The command for nginx, set as ingress-nginx sets it for an Ingress that has no annotations."""
    temporary = (
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(f"""
daemon off;
master_process off;
pid {folder}/pid;
events {{}}
http {{
    access_log off;
    {" ".join(temporary)}
    client_header_timeout 60s;
    client_body_timeout {seconds}s;
    client_header_buffer_size 1k;
    large_client_header_buffers 4 8k;
    client_body_buffer_size 8k;
    keepalive_timeout 75s;
    keepalive_requests 1000;
    map $http_upgrade $connection_upgrade {{ default upgrade; "" ""; }}
    upstream proxy {{ server {LOOPBACK}:{upstream}; keepalive 320; keepalive_timeout 60s; }}
    server {{
        listen {LOOPBACK}:{port} ssl http2;
        ssl_certificate {certificate};
        ssl_certificate_key {certificate};
        ssl_protocols TLSv1.2 TLSv1.3;
        location / {{
            client_max_body_size {body_size};
            proxy_pass http://proxy;
            proxy_http_version 1.1;
            proxy_set_header Host $http_host;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $connection_upgrade;
            proxy_set_header X-Real-IP $remote_addr;
            proxy_set_header X-Forwarded-For $remote_addr;
            proxy_set_header X-Forwarded-Host $http_host;
            proxy_set_header X-Forwarded-Port $server_port;
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header X-Scheme $scheme;
            proxy_connect_timeout 5s;
            proxy_send_timeout {seconds}s;
            proxy_read_timeout {seconds}s;
            proxy_request_buffering on;
            proxy_buffering off;
            proxy_buffer_size 4k;
            proxy_buffers 4 4k;
            proxy_next_upstream error timeout;
            proxy_next_upstream_tries 3;
            proxy_redirect off;
        }}
    }}
}}
""")
    return apt.unpacked_program("nginx", "usr/sbin"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"


def _traefik(
    folder: Path, port: int, upstream: int, certificate: Path, seconds: int, body_size: str
) -> Command:
    """The command for Traefik, set as z2jh sets it but for Let's Encrypt. No body's size is limited."""
    # z2jh leaves readTimeout at Traefik's default.
    timeouts = {"idleTimeout": "10m0s"} | ({} if seconds == USUAL_SECONDS else {"readTimeout": f"{seconds}s"})
    static = {
        "global": {"checkNewVersion": False},
        "entryPoints": {
            "https": {"address": f"{LOOPBACK}:{port}", "transport": {"respondingTimeouts": timeouts}}
        },
        "log": {"level": "WARN"},
        "providers": {"file": {"filename": str(folder / "dynamic.yaml")}},
    }
    router = {"rule": "PathPrefix(`/`)", "service": "default", "middlewares": ["hsts", "scheme"], "tls": {}}
    dynamic = {
        "http": {
            "middlewares": {
                "hsts": {"headers": {"stsSeconds": 15724800}},
                "scheme": {"headers": {"customRequestHeaders": {"X-Scheme": "https"}}},
            },
            "routers": {"default": router},
            "services": {"default": {"loadBalancer": {"servers": [{"url": url(upstream)}]}}},
        },
        "tls": {
            "certificates": [{"certFile": str(certificate), "keyFile": str(certificate)}],
            "options": {"default": {"minVersion": "VersionTLS12", "sniStrict": True}},
        },
    }
    (folder / "traefik.yaml").write_text(yaml.safe_dump(static))
    (folder / "dynamic.yaml").write_text(yaml.safe_dump(dynamic))
    return ensure_prefix(
        CACHE, "traefik", ("traefik=3",)
    ) / "bin/traefik", f"--configFile={folder}/traefik.yaml"


USUAL_SECONDS = 60
FRONTS: dict[str, Callable[[Path, int, int, Path, int, str], Command]] = {
    "nginx": _nginx,
    "traefik": _traefik,
}


@contextmanager
def running_front(
    kind: str,
    port: int,
    upstream: int,
    host: str,
    certificate: Path,
    *,
    seconds: int = USUAL_SECONDS,
    body_size: str = "1m",
) -> Iterator[Path]:
    """Serves the loopback port `upstream` at `port`, and gives its log.

    `certificate` is for `host`, and holds the key too. `seconds` and `body_size` replace the front's usual limits.
    """
    with tempfile.TemporaryDirectory(prefix=f"devpod-{kind}-") as name:
        folder, log = Path(name), Path(name, "log")
        command = (
            "setpriv",
            "--pdeathsig=KILL",
            *FRONTS[kind](folder, port, upstream, certificate, seconds, body_size),
        )
        with (
            log.open("w") as output,
            subprocess.Popen(
                command, stdout=output, stderr=output, env={"PATH": os.environ["PATH"]}
            ) as front,
        ):
            try:
                wait_for(lambda: front.poll() is not None or _serves(port, host, certificate), kind)
                if front.poll() is not None:
                    raise SandboxError(f"{kind} did not start:\n{last_lines(log.read_text())}")
                yield log
            finally:
                front.kill()


def _serves(port: int, host: str, certificate: Path) -> bool:
    """Whether the front answers with our certificate. Traefik serves its own until it has read that."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        suppress(OSError),
        socket.create_connection((LOOPBACK, port), 5) as plain,
        context.wrap_socket(plain, server_hostname=host) as tls,
    ):
        return ssl.DER_cert_to_PEM_cert(tls.getpeercert(True) or b"") in certificate.read_text()
    return False
