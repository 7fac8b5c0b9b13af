"""Until its last importers have moved."""

from devpod_spawner.core.api.requests.admin import Act
from devpod_spawner.core.api.results.admin import BlockedUser, Offboarded

__all__ = ["Act", "BlockedUser", "Offboarded"]
