"""What the demo remembers on this machine about its cluster."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from sandbox.host.conda import fingerprint
from sandbox.layout import user_state


def folder() -> Path:
    return user_state("external")


def kubeconfig() -> Path:
    """The demo's kubeconfig: a copy of one context, so that `reset` cannot be pointed at another cluster."""
    return folder() / "kubeconfig"


def namespace() -> str:
    return f"devpod-demo-{fingerprint(str(folder()))[:6]}"


@dataclass(frozen=True)
class Routing:
    """The hub's settings that its proxy must be started with."""

    base_url: str = "/"
    by_host: bool = False


@dataclass(frozen=True)
class Plan:
    """All that is needed to make the pods again."""

    port: int
    registry: str | None
    images: dict[str, str]
    cluster_config: str
    config_file: str | None = None
    routing: Routing = Routing()

    def save(self) -> None:
        partial = folder() / "plan.partial"
        partial.write_text(json.dumps(asdict(self)))
        partial.replace(folder() / "plan.json")

    @staticmethod
    def exists() -> bool:
        return (folder() / "plan.json").exists()

    @classmethod
    def load(cls) -> Self:
        saved = json.loads((folder() / "plan.json").read_text())
        return cls(**{**saved, "routing": Routing(**saved["routing"])})
