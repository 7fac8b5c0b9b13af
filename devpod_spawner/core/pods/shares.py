"""Shares: who may enter which part of a running dev pod, and until when. A pod's annotation lists its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import TypeAdapter, ValidationError

from devpod_spawner.core import names
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.objects import Obj, annotations_of
from devpod_spawner.core.settings.shares import ShareSettings
from devpod_spawner.core.units import parse_duration

MOST_IN_A_POD = 100
_SSH_PORTS = range(2222, 2225)


@dataclass(frozen=True, kw_only=True)
class Share:
    """One guest's way into one port, or with no port into JupyterLab."""

    id: str
    """New whenever it is given anew, so that no cookie of an ended share works again."""
    owner: str
    owner_name: str
    server: str
    guest: str
    guest_name: str
    port: int | None
    expires_at: datetime

    @property
    def what(self) -> str:
        part = f"port {self.port}" if self.port else "JupyterLab"
        return f"{part} of the pod {names.pod_of_server(self.server)}"


Shares = tuple[Share, ...]
_STORED = TypeAdapter(Shares)


def shares_of(pod: Obj) -> Shares:
    try:
        return _STORED.validate_json(annotations_of(pod).get(names.SHARES, "[]"))
    except ValidationError:
        return ()


def as_annotation(shares: Shares) -> dict[str, str]:
    return {names.SHARES: _STORED.dump_json(shares).decode()}


def check_may_share(settings: ShareSettings, port: int | None, jupyters_port: int) -> None:
    if port is None and not settings.jupyterlab:
        instead = " Share one port (--port)." if settings.ports else ""
        raise Refusal("not_allowed", f"This hub does not let users share JupyterLab.{instead}", "port")
    if port and not settings.ports:
        raise Refusal("not_allowed", "This hub does not let users share ports.", "port")
    if port == jupyters_port:
        raise Refusal("bad_port", f"Port {port} is JupyterLab's. To share that, leave the port out.", "port")
    if port in _SSH_PORTS:
        raise Refusal("bad_port", f"Port {port} is the pod's SSH. Give the port of your app.", "port")


def length_of(settings: ShareSettings, asked: str | None) -> timedelta:
    with about("duration"):
        length = min(settings.default, settings.max) if asked is None else parse_duration(asked)
        if length > settings.max:
            most = format_duration(settings.max)
            raise Refusal("bad_duration", f"A share lasts {most} at most. Share it again to give more time.")
    return length


def with_share(shares: Sequence[Share], new: Share) -> Shares:
    """The shares with one more, or with a new end for the one of that id."""
    others = [each for each in shares if each.id != new.id]
    if len(others) >= MOST_IN_A_POD:
        raise Refusal("too_many_shares", f"A pod has {MOST_IN_A_POD} shares at most. End one first.")
    return (*others, new)
