"""Images that nodes must really pull, and a registry that is slow or busy for one of them."""

import hashlib
import io
import json
import os
import tarfile
from contextlib import ExitStack, contextmanager

import httpx

from devpod_spawner.core.images.references import Reference
from sandbox.cluster.image_store import ImageStore
from sandbox.cluster.registry import PRIVATE_HOST
from sandbox.images import REGISTRY
from sandbox.services.registry_client import push, registry_of
from tests.support import unique


def layer_of(name, content):
    layer, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.size = len(content)
    with tarfile.open(fileobj=layer, mode="w") as files:
        files.addfile(entry, io.BytesIO(content))
    return layer


class PushedImage:
    """The base image, or another, with a layer that no node has, which holds `/pulled`. Its repository is its own."""

    def __init__(self, sandbox, *, private=False, size=2**20, base=None):
        self._sandbox, self.size = sandbox, size
        self.name = f"{PRIVATE_HOST if private else REGISTRY}/{unique('lab/image')}:1"
        self._image = Reference.parse(self.name)
        store = ImageStore(sandbox.embedded.layout.node(sandbox.nodes[0]))
        blobs = store.root / "io.containerd.content.v1.content/blobs/sha256"
        config = json.loads((blobs / sandbox.embedded.image_id(base or sandbox.images.base)).read_text())
        digests, top = config["rootfs"]["diff_ids"], layer_of("pulled", os.urandom(size))
        with ExitStack() as stack, sandbox.network():
            layers = [
                stack.enter_context((blobs / each.removeprefix("sha256:")).open("rb")) for each in digests
            ]
            digests.append(f"sha256:{hashlib.sha256(top.getvalue()).hexdigest()}")
            config.pop("history", None)
            push(registry_of(self._image), self._image, json.dumps(config).encode(), [*layers, top])

    def bytes_pulled(self):
        return self._ask_front("GET", "sent")

    @contextmanager
    def fault(self, **how):
        """`how` has the fields of a `Fault`: `status`, `reset` or `bytes_per_second`."""
        self._ask_front("PUT", "faults", json=how)
        try:
            yield
        finally:
            self._ask_front("PUT", "faults", json={})

    def _ask_front(self, method, what, **options):
        url = "http://{}:{}/{}/{}".format(*registry_of(self._image).front, what, self._image.path)
        with self._sandbox.network():
            return httpx.request(method, url, trust_env=False, **options).raise_for_status().json()
