"""Pushes images to the sandbox's registries. Call it from inside the sandbox's network."""

import hashlib
import io
import json
import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO

import httpx

from devpod_spawner.core.images.references import Reference
from sandbox.cluster.registry import LOGIN, PRIVATE, PRIVATE_HOST, PUBLIC, Registry
from sandbox.errors import SandboxError

_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
_CONFIG = "application/vnd.docker.container.image.v1+json"
# containerd reads a layer of this type whether it is compressed or not.
_LAYER = "application/vnd.docker.image.rootfs.diff.tar"
# Each blob is uploaded once, to this repository, and linked from there.
_BLOBS = "blobs"
_CHUNK = 1 << 20


def registry_of(image: Reference) -> Registry:
    return PRIVATE if image.host == PRIVATE_HOST else PUBLIC


def push_archive(archive: Path, name: str) -> None:
    """Push one image, from the archive that `docker save` writes."""
    try:
        image = Reference.parse(name)
    except ValueError as error:
        raise SandboxError(f"{name} is not an image's name: {error}.") from None
    if not image.tag or image.port or image.host not in registry_of(image).hosts:
        hosts = ", ".join(host for host in (*PUBLIC.hosts, *PRIVATE.hosts) if "." in host)
        raise SandboxError(f"Give a name with a tag, on one of these hosts: {hosts}.")
    try:
        with tarfile.open(archive) as files:
            [listing] = json.load(_member(files, "manifest.json"))
            config, *layers = (_member(files, path) for path in (listing["Config"], *listing["Layers"]))
            push(registry_of(image), image, config.read(), layers)
    except (tarfile.TarError, KeyError, ValueError):
        raise SandboxError(f"{archive} is not one image as `docker save IMAGE -o FILE` writes it.") from None


def push(registry: Registry, image: Reference, config: bytes, layers: Sequence[IO[bytes]]) -> None:
    url = "http://{}:{}".format(*registry.address)
    with httpx.Client(base_url=url, auth=LOGIN, timeout=600, trust_env=False) as client:
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": _add_blob(client, image.path, _CONFIG, io.BytesIO(config)),
            "layers": [_add_blob(client, image.path, _LAYER, layer) for layer in layers],
        }
        path = f"/v2/{image.path}/manifests/{image.tag}"
        client.put(path, content=json.dumps(manifest), headers={"Content-Type": _MANIFEST}).raise_for_status()


def _add_blob(client: httpx.Client, repository: str, media_type: str, blob: IO[bytes]) -> dict[str, object]:
    checksum, read = hashlib.sha256(), partial(blob.read, _CHUNK)
    blob.seek(0)
    for chunk in iter(read, b""):
        checksum.update(chunk)
    digest, size = f"sha256:{checksum.hexdigest()}", blob.tell()
    if client.head(f"/v2/{_BLOBS}/blobs/{digest}").is_error:
        upload = client.post(f"/v2/{_BLOBS}/blobs/uploads/").raise_for_status().headers["Location"]
        blob.seek(0)
        client.put(f"{upload}&digest={digest}", content=iter(read, b"")).raise_for_status()
    client.post(
        f"/v2/{repository}/blobs/uploads/", params={"mount": digest, "from": _BLOBS}
    ).raise_for_status()
    return {"mediaType": media_type, "digest": digest, "size": size}


def _member(files: tarfile.TarFile, path: str) -> IO[bytes]:
    if found := files.extractfile(path):
        return found
    raise KeyError(path)
