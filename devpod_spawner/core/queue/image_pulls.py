"""What it takes to pull a request's image without its pod, and how nodes list the images that they have."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from pydantic import BaseModel

from devpod_spawner.core.containers import main_container
from devpod_spawner.core.images.references import Reference
from devpod_spawner.core.objects import Node, Obj

_NOBODY = 65534


class ImagePull(BaseModel):
    """A pod's image, with the logins and the ids that its pod would have. It is stored with a waiting pod."""

    image: str
    policy: str | None = None
    secrets: list[str] = []
    service_account: str | None = None
    """A pod with no `secrets` gets this account's."""
    runtime_class: str | None = None
    """The image's own `sh` runs, so it needs any sandbox that the operator gives users' code."""
    host_users: bool | None = None
    uid: int = _NOBODY
    gid: int = _NOBODY

    @classmethod
    def of(cls, spec: Obj) -> "ImagePull | None":
        main = main_container({"spec": spec})
        if not main.get("image"):
            return None
        ids = main.get("securityContext", {})
        return cls(
            image=main["image"],
            policy=main.get("imagePullPolicy"),
            secrets=[each["name"] for each in spec.get("imagePullSecrets") or ()],
            service_account=spec.get("serviceAccountName"),
            runtime_class=spec.get("runtimeClassName"),
            host_users=spec.get("hostUsers"),
            uid=ids.get("runAsUser") or _NOBODY,
            gid=ids.get("runAsGroup", _NOBODY),
        )


@lru_cache(maxsize=4096)
def listed_name(image: str) -> str:
    """The name under which a node lists this image: in full, and with no tag beside a digest."""
    try:
        reference = Reference.parse(image)
    except ValueError:
        return image
    return str(replace(reference, tag=None) if reference.digest else reference)


def has_image(node: Node | None, image: str) -> bool:
    return node is not None and listed_name(image) in node.images


def image_size(image: str, nodes: Iterable[Node]) -> int | None:
    """Its size in bytes, if some node has it. The kubelet tells none while it pulls."""
    return next((node.images[listed_name(image)] for node in nodes if has_image(node, image)), None)
