"""Where a guest finds what was shared: a link at the hub, and for a port an origin of its own."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from jupyterhub.utils import url_path_join

from devpod_spawner.core import names
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.pods.shares import Share

JUPYTERLAB = "lab"


@dataclass(frozen=True)
class Address:
    """Where the proxy serves a shared port. Both `origin` and `host` are empty on a hub with one origin."""

    origin: str
    host: str
    prefix: str


def address_of(app: Any, pod: Obj, port: int) -> Address:
    digest = names.digest(pod["metadata"]["uid"], str(port))
    if not app.subdomain_host:
        return Address("", "", url_path_join(app.base_url, "devpod-port", digest, "/"))
    # Not the owner's origin, where a script that a guest slips into the app could drive JupyterLab. It is named
    # as a user's is, so that the same DNS record and certificate cover it.
    host, hub = (
        app.subdomain_hook(f"port{port}--{digest}", app.domain, kind="user"),
        urlsplit(app.subdomain_host),
    )
    return Address(f"{hub.scheme}://{host}{f':{hub.port}' if hub.port else ''}", host, "/")


def link_to(app: Any, share: Share) -> str:
    parts = (share.owner_name, names.pod_of_server(share.server), str(share.port or JUPYTERLAB))
    public = urlsplit(app.subdomain_host or app.public_url)
    origin = f"{public.scheme}://{public.netloc}" if public.netloc else ""
    return f"{origin}{app.hub_prefix}devpod/shared/{'/'.join(quote(part, safe='@') for part in parts)}"
