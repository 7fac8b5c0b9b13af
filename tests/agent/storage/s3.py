"""A real S3 server, SeaweedFS."""

import contextlib
import json
from types import SimpleNamespace

import httpx

from sandbox.host.conda import ensure_prefix
from sandbox.layout import own_cache
from tests.agent.remote import background
from tests.support import wait_until
from tests.support.free_ports import free_ports

KEYS = {"AWS_ACCESS_KEY_ID": "lab-key", "AWS_SECRET_ACCESS_KEY": "lab-secret"}


def install_seaweedfs():
    return ensure_prefix(own_cache(), "s3", ("seaweedfs=4",)) / "bin" / "weed"


@contextlib.contextmanager
def s3_server(program, folder, address):
    """KEYS open every bucket; `public` is open to all."""
    credentials = [{"accessKey": KEYS["AWS_ACCESS_KEY_ID"], "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"]}]
    identities = [
        {"name": "lab", "credentials": credentials, "actions": ["Read", "List"]},
        {"name": "anonymous", "actions": ["Read:public", "List:public"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [program, "server", f"-dir={folder}", f"-ip={address}", "-master.telemetry=false"]
    command += [
        "-master.peers=none",
        "-master.volumeSizeLimitMB=32",
        "-volume.max=32",
        "-volume.minFreeSpace=0",
    ]
    command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"]
    command += [f"-filer.localSocket={folder}/filer", f"-s3.localSocket={folder}/s3"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint, filer = (f"http://{address}:{ports[name]}" for name in ("s3.port", "filer.port"))

    def succeeds(method, url, **options):
        with contextlib.suppress(httpx.TransportError):
            return httpx.request(method, url, trust_env=False, **options).status_code < 500

    def put(name, data):
        wait_until(lambda: succeeds("PUT", f"{filer}/buckets/{name}", content=data), what="SeaweedFS")
        wait_until(lambda: succeeds("GET", endpoint), what="SeaweedFS's S3 port")

    with (folder / "log").open("w") as log, background(*command, stdout=log, stderr=log, cwd=folder):
        yield SimpleNamespace(endpoint=endpoint, put=put)
