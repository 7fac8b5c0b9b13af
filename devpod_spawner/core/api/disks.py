"""Until its last importer has moved."""

from devpod_spawner.core.api.results.disks import Disk, DiskSnapshot, Storage

__all__ = ["Disk", "DiskSnapshot", "Storage"]
