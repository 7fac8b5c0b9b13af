"""Until its last importer has moved."""

from devpod_spawner.core.api.requests.disks import *  # noqa: F403
