"""The control layer, put together."""

from devpod_spawner.control.admin.actions import Culling, Offboarding
from devpod_spawner.control.admin.announcements import Announcements
from devpod_spawner.control.admin.audit import Audit
from devpod_spawner.control.admin.backups import Backups
from devpod_spawner.control.admin.bad_nodes import BadNodes
from devpod_spawner.control.admin.disks import AllDisks
from devpod_spawner.control.admin.panel import Panel
from devpod_spawner.control.admin.quotas import Quotas
from devpod_spawner.control.admin.windows import WindowKeeper
from devpod_spawner.control.context import Context
from devpod_spawner.control.doctor.checks import Doctor
from devpod_spawner.control.doctor.network_check import NetworkCheck
from devpod_spawner.control.idle.culler import Idle
from devpod_spawner.control.jobs.dispatcher import JobDispatcher
from devpod_spawner.control.jobs.interactive import InteractiveJobs
from devpod_spawner.control.jobs.runner import JobRunner
from devpod_spawner.control.jobs.submissions import Jobs
from devpod_spawner.control.pods.lifecycle import Pods
from devpod_spawner.control.pods.multi_node import MultiNodePods
from devpod_spawner.control.pods.resize_records import ResizeRecords
from devpod_spawner.control.pods.resize_turns import ResizeTurns
from devpod_spawner.control.pods.resizes import Resizes
from devpod_spawner.control.pods.starts import PodStarts
from devpod_spawner.control.queue.access import QueueAccess
from devpod_spawner.control.queue.leases import Leases
from devpod_spawner.control.queue.planning import Queue
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.control.storage.changes import DiskChanges
from devpod_spawner.control.storage.copies import DiskCopies
from devpod_spawner.control.storage.disks import Disks
from devpod_spawner.control.storage.files import Files
from devpod_spawner.control.storage.repository import DiskRepository
from devpod_spawner.control.storage.stop_snapshots import StopSnapshots
from devpod_spawner.control.storage.use import DiskUse
from devpod_spawner.control.usage.ledger import Usage
from devpod_spawner.control.users.access import Access
from devpod_spawner.control.users.logins import Logins
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.control.users.people import People
from devpod_spawner.control.users.secrets import Secrets
from devpod_spawner.control.users.sender import Sender
from devpod_spawner.control.users.targets import Targets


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


class Services:
    """One of each of the control layer's objects, for the hub's handlers and the reconcile loop."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.cluster = context.cluster
        self.disks = Disks(context)
        self.ssh = Ssh(context)
        self.access = Access(context)
        self.ssh.is_barred = lambda owner: self.access.bar(owner) is not None
        self.access.on_bar_change.append(self.ssh.publish_later)
        self.queue_access = QueueAccess(context, self.access)
        self.notices = Notices(context, self.ssh)
        self.targets = Targets(context)
        self.sender = Sender(context, self.targets, self.access, self.notices)
        self.usage = Usage(context)
        self.queue = Queue(context, self.usage)
        self.leases = Leases(context, self.queue)
        self.pods = Pods(context, self.usage, self.notices)
        self.multi_node = MultiNodePods(context, self.pods, self.ssh, self.notices)
        self.starts = PodStarts(context, self.queue, self.pods, self.disks, self.ssh, self.multi_node)
        resizes = ResizeRecords(context, self.queue, self.ssh)
        self.resizes = Resizes(context, self.queue, self.starts, resizes)
        self.resize_turns = ResizeTurns(context, self.queue, self.pods, self.notices, resizes)
        self.queue.records.gates.append(resizes.why_held)
        self.idle = Idle(context, self.ssh, self.pods, self.notices, self.usage)
        self.files = Files(context, self.disks, self.ssh)
        self.storage = DiskServices(context, self.disks, self.queue, self.files, self.ssh, self.notices)
        self.secrets = Secrets(context)
        dispatcher = JobDispatcher(context, self.queue, self.ssh, self.files)
        runner = JobRunner(context, dispatcher, self.queue, self.usage, self.notices)
        self.jobs = Jobs(context, self.disks, self.ssh, self.queue, runner)
        self.jobs.activity_of = self.idle.activity
        self.interactive = InteractiveJobs(context, self.idle.watch.note_attached)
        self.people = People(context, self.access, self.jobs.cancel_all_of, self.secrets, self.targets)
        self.logins = Logins()
        self.audit = Audit(context)
        self.backups = Backups(context)
        self.all_disks = AllDisks(context, self.disks, self.storage.repository, self.storage.use)
        self.panel = Panel(context, self.idle, self.usage, self.queue)
        self.windows = WindowKeeper(context, self.queue, self.pods, self.notices, self.audit)
        self.offboarding = Offboarding(context, self.pods, self.jobs, self.ssh)
        self.network = NetworkCheck(context)
        self.queue.records.gates.append(lambda _: self.network.hold)
        self.doctor = Doctor(context, self.queue.records, self.network)
        self.bad_nodes = BadNodes(context, self.idle.watch, self.notices)
        self.queue.records.gates.append(self.bad_nodes.why_held)
        self.quotas = Quotas(context)
        self.announcements = Announcements(context, self.ssh)
        self.culling = Culling(context, self.idle, self.audit)
