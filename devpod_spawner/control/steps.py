"""All that the hub does by itself: the steps of the reconcile loop, and the few tasks with a pace of their own."""

import asyncio
from dataclasses import dataclass
from functools import partial

from devpod_spawner.control.doctor.network_check import TellAdmins
from devpod_spawner.control.jobs.retention import prune_jobs
from devpod_spawner.control.pods.upkeep import EvictionMarks, OutlivedPods
from devpod_spawner.control.queue.head_starts import HeadStarts
from devpod_spawner.control.queue.leases import GatedLeases
from devpod_spawner.control.reconcile import Step
from devpod_spawner.control.services import Services
from devpod_spawner.control.storage.fs_group import FsGroupHelpers
from devpod_spawner.control.storage.scheduler_retries import SchedulerRetries
from devpod_spawner.control.tasks import Work, keep_running
from devpod_spawner.control.users.secrets import RestoredSecrets
from devpod_spawner.core.manifests.doctor import PodShape

_MINUTE, _HOUR = 60, 3600


@dataclass(frozen=True)
class HubParts:
    """The parts that need JupyterHub, which this layer does not know."""

    prepare: Work
    """Returns once the hub has started, and the first pass may begin."""
    check_access: Work
    settle_pods: Work
    follow_servers: Work
    settle_shares: Work
    start_queued_pods: Work
    watch_proxy: Work
    tend_memory: Work
    tell_admins: TellAdmins
    pod_shape: PodShape


def steps(services: Services, hub: HubParts) -> list[Step]:
    """The steps of one pass, in order."""
    context, cluster, storage = services.context, services.cluster, services.storage
    notice_life = context.settings.usage.keep_samples.total_seconds()
    return [
        # First, since it reads ended pods before they are cleared away.
        Step("record usage", services.usage.reconcile),
        Step("drop expected objects that never came", cluster.expected.reconcile),
        Step("defer the leases of gated work", GatedLeases(cluster).reconcile),
        Step("check users' access", hub.check_access),  # it also begins each round of questions to GitHub
        # Dev pods, jobs and the queue.
        Step("clear nodes for maintenance", services.windows.reconcile),
        Step("stop expired, ended and orphaned pods", hub.settle_pods),
        Step("follow the hub's servers", hub.follow_servers),
        Step("end shares, and tell pods of their guests", hub.settle_shares, every=1),
        Step("retry refused pods", services.starts.stalled.reconcile),
        Step("follow multi-node pods", services.multi_node.reconcile),
        Step("end pods in which only added containers run", OutlivedPods(cluster).reconcile),
        Step("end interactive jobs that nobody holds", services.interactive.reconcile),
        Step("follow and launch jobs", services.jobs.runner.reconcile),
        Step("plan the queue", services.queue.refresh),
        Step("move reserved seats, and drop past windows", services.windows.tidy, every=10),
        Step("resize pods", services.resize_turns.reconcile),
        Step("start queued pods", hub.start_queued_pods),
        Step("give waiting requests a head start", HeadStarts(context, services.queue).reconcile, every=1),
        Step("warn of ending leases", services.notices.warn_of_leases, every=1),
        Step("bring announcements to pods", services.announcements.reconcile, every=1),
        Step("flag bad nodes", partial(services.bad_nodes.flag, hub.tell_admins), every=10),
        Step("send notices out", services.sender.reconcile, every=1),
        Step("read idle clocks", services.idle.watch.load),  # so that a failure shows as a stalled loop
        Step("publish SSH keys and ports", services.ssh.reconcile),
        # Storage.
        Step("remove files pods", services.files.reconcile),
        Step("take and prune snapshots at stop", storage.at_stop.reconcile),
        Step("copy disks", storage.copies.reconcile),
        Step("measure disks", storage.use.measure, every=1, background=True),
        Step("make new disks writable", FsGroupHelpers(cluster).reconcile),
        Step("wake the scheduler for bound disks", SchedulerRetries(cluster).reconcile, every=3),
        # Writes that failed, and what a restart, a restore or an upgrade has left.
        Step("save the audit log", services.audit.save),
        Step("copy access records to Kubernetes", services.access.reconcile),
        Step("list restored secrets", RestoredSecrets(context, services.access).reconcile),
        Step("clear the doctor's probes", services.doctor.probes.reconcile),
        Step("protect older pods from eviction", EvictionMarks(cluster).reconcile),
        Step("renew the backup key", services.backups.renew_key, every=_HOUR, background=True),
        # Retention.
        Step(
            "erase deleted users' keys and secrets",
            services.people.erase_the_long_deleted,
            every=10 * _MINUTE,
        ),
        Step("remove deleted users' addresses", services.people.remove_addresses),
        Step("drop quotas that have ended", services.quotas.drop_the_ended, every=_MINUTE),
        Step("prune notices", services.notices.prune, every=min(10 * _MINUTE, notice_life)),
        Step("prune log tails", services.jobs.runner.tails.prune, every=_HOUR),
        Step("prune the audit log", services.audit.prune, every=_HOUR),
        Step("prune old jobs", partial(prune_jobs, context), every=24 * _HOUR, background=True),
        Step("prune the ledger", services.usage.prune, every=_HOUR, background=True),
    ]


async def run_controller(services: Services, hub: HubParts) -> None:
    """Run the loop, and the tasks that cannot be steps of it, for as long as the hub runs."""

    async def once_the_hub_has_started() -> None:
        await keep_running("Preparing the reconcile loop", hub.prepare)
        loop = partial(services.context.loop.run, services.cluster, steps(services, hub))
        await asyncio.gather(
            keep_running("The reconcile loop", loop),
            # It spreads its calls evenly over the period, and samples and saves while Kubernetes is away.
            keep_running("Sampling for idleness", services.idle.watch.run),
        )

    await asyncio.gather(
        # It must hold the queue before the hub serves anyone, and its last verdict sets its pace.
        keep_running("The network check", partial(services.network.run, hub.pod_shape, hub.tell_admins)),
        # The watches, which wake the loop.
        services.cluster.run(),
        # These two must go on while Kubernetes is away, when the loop stands still.
        hub.watch_proxy(),
        hub.tend_memory(),
        once_the_hub_has_started(),
    )
