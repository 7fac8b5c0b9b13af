"""Where things are kept. All of it is outside the checkout, on paths short enough for Unix sockets."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from sandbox.errors import SandboxError

REPO = Path(__file__).resolve().parent.parent
CHECKOUT_KEY = hashlib.sha256(os.fsencode(REPO)).hexdigest()[:8]
# Not under /var/lib, which each node replaces with its own.
HOME = Path("/var/opt/devpod-sandbox")
CACHE = HOME / "cache"


def user_cache() -> Path:
    """The cache for what runs without root."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "devpod-sandbox"


def own_cache() -> Path:
    """The cache that this process may write to."""
    return CACHE if os.geteuid() == 0 else user_cache()


def user_state(name: str) -> Path:
    """The state of a demo that runs without root."""
    root = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return root / "devpod-sandbox" / f"{CHECKOUT_KEY}-{name}"


@dataclass(frozen=True)
class Layout:
    """The files of one embedded sandbox of this checkout."""

    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9-]{1,16}", self.name):
            raise SandboxError(f"A sandbox name is 1 to 16 of a-z, 0-9 and '-', not {self.name!r}.")

    @property
    def key(self) -> str:
        return f"{CHECKOUT_KEY}-{self.name}"

    @property
    def is_temporary(self) -> bool:
        """Whether ./scripts/test or ./scripts/bench wipes this sandbox after each run."""
        return self.name in ("bench", "e2e", "scale-large", "scale-small", "test")

    @property
    def root(self) -> Path:
        return HOME / self.key

    @property
    def lock(self) -> Path:
        """The file that is locked while the sandbox runs. It is beside the state, so that it outlives a reset."""
        return HOME / f"{self.key}.lock"

    @property
    def client(self) -> Path:
        """What belongs to the person who started the sandbox: its address, a kubeconfig, users' keys."""
        return self.root / "client"

    @property
    def kubeconfig(self) -> Path:
        return self.client / "kubeconfig"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def private(self) -> Path:
        """The folder that only root may enter, because the disks in it are writable by any uid."""
        return self.root / "state"

    @property
    def control_socket(self) -> Path:
        return self.private / "control.sock"

    @property
    def control_plane(self) -> Path:
        return self.private / "control-plane"

    @property
    def volumes(self) -> Path:
        return self.private / "volumes"

    @property
    def hub(self) -> Path:
        return self.private / "hub"

    def node(self, name: str) -> Path:
        return self.private / name

    def log(self, program: str) -> Path:
        return self.logs / f"{program}.log"
