"""All that follows users' disks once they exist, put together."""

from devpod_spawner.control.context import Context
from devpod_spawner.control.pods.ssh import Ssh
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.storage.changes import DiskChanges
from devpod_spawner.control.storage.copies import DiskCopies
from devpod_spawner.control.storage.disks import Disks
from devpod_spawner.control.storage.files import Files
from devpod_spawner.control.storage.repository import DiskRepository
from devpod_spawner.control.storage.stop_snapshots import StopSnapshots
from devpod_spawner.control.storage.use import DiskUse
from devpod_spawner.control.users.notices import Notices


class DiskServices:
    """The objects that list, change, copy and measure users' disks."""

    def __init__(
        self, context: Context, disks: Disks, queue: Queue, files: Files, ssh: Ssh, notices: Notices
    ) -> None:
        self.use = use = DiskUse(context, ssh, notices)
        self.at_stop = StopSnapshots(context, disks, notices)
        self.repository = DiskRepository(context, queue, use, self.at_stop)
        self.changes = DiskChanges(context, disks, self.repository)
        self.copies = DiskCopies(context, files, use, notices)
