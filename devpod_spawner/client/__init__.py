"""The Python client and devpodctl."""

__all__ = [
    "Client",
    "DevPodError",
    "Disk",
    "DiskSnapshot",
    "Finding",
    "Gpu",
    "Image",
    "Job",
    "Key",
    "Launcher",
    "NotSignedIn",
    "Pod",
    "Secret",
    "Unreachable",
    "User",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .api import Client
    from .errors import DevPodError, NotSignedIn, Unreachable
    from .models import Disk, DiskSnapshot, Gpu, Image, Job, Key, Launcher, Pod, Secret, User
    from .models.doctor import Finding


def __getattr__(name: str) -> object:
    """Load a public name on first use. The ProxyCommand runs for every SSH connection, and needs none of them."""
    from importlib import import_module

    for module in ("errors", "models", "models.doctor", "api") if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
