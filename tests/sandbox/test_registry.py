"""The sandbox's registry and its front, with no cluster."""

import io
import json
import subprocess
import tarfile
import time
from dataclasses import replace

import httpx
import pytest

from sandbox.cluster.registry import LOGIN, PRIVATE, PRIVATE_HOST
from sandbox.cluster.registry_front import Front
from sandbox.errors import SandboxError
from sandbox.ports import LOOPBACK, Ports, is_listening
from sandbox.services import registry_client
from tests.support import wait_until

LAYER = bytes(200_000)
ACCEPT = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}


@pytest.fixture(scope="module")
def front(tools, tmp_path_factory):
    """A client of the front, before a private registry that has `lab/tool:1`."""
    folder, (port, *_) = tmp_path_factory.mktemp("registry"), Ports.unused()
    registry = replace(PRIVATE, address=(LOOPBACK, port))
    listing = json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}]).encode()
    with tarfile.open(folder / "image.tar", "w") as archive:
        for name, content in {"manifest.json": listing, "config.json": b"{}", "layer.tar": LAYER}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    with (
        subprocess.Popen(registry.command(tools.registry, folder), stdout=subprocess.DEVNULL) as process,
        Front((LOOPBACK, 0), registry.address) as server,
        httpx.Client(
            base_url=f"http://{LOOPBACK}:{server.server_port}", auth=LOGIN, trust_env=False
        ) as client,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            wait_until(lambda: is_listening(port), what="the registry")
            patch.setattr(registry_client, "PRIVATE", registry)
            registry_client.push_archive(folder / "image.tar", f"{PRIVATE_HOST}/lab/tool:1")
            yield client
        finally:
            process.kill()
            server.shutdown()


@pytest.fixture
def set_fault(front):
    yield lambda **how: front.put("/faults/lab/tool", json=how)
    front.put("/faults/lab/tool", json={})


def pull(front):
    [layer] = front.get("/v2/lab/tool/manifests/1", headers=ACCEPT).raise_for_status().json()["layers"]
    return front.get(f"/v2/lab/tool/blobs/{layer['digest']}").raise_for_status().content


def test_a_pushed_image_is_served_only_with_the_login(front):
    assert pull(front) == LAYER
    assert front.get("/sent/lab/tool").json() > len(LAYER)
    assert front.head("/v2/lab/tool/manifests/1", auth=("lab", "wrong")).status_code == 401
    assert front.head("/v2/lab/tool/manifests/2").status_code == 404


@pytest.mark.parametrize("status", [429, 503])
def test_a_fault_touches_one_repository(front, set_fault, status):
    set_fault(status=status)
    assert [front.get(f"/v2/lab/{name}/manifests/1").status_code for name in ("tool", "other")] == [
        status,
        404,
    ]


def test_a_connection_can_be_reset(front, set_fault):
    set_fault(reset=True)
    with pytest.raises(httpx.ReadError, match="reset by peer"):
        pull(front)


def test_a_throttled_pull_is_slow_and_whole(front, set_fault):
    set_fault(bytes_per_second=len(LAYER) * 4)
    began = time.monotonic()
    assert pull(front) == LAYER
    assert time.monotonic() - began >= 0.25


@pytest.mark.parametrize(
    ("name", "cause"),
    [("Lab", "not an image's name"), ("example.org/a:1", "one of these hosts"), ("a:1", "docker save")],
)
def test_a_bad_push_names_its_cause(tmp_path, name, cause):
    (tmp_path / "notes.txt").write_text("no image")
    with pytest.raises(SandboxError, match=cause):
        registry_client.push_archive(tmp_path / "notes.txt", name)
