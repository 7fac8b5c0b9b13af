"""What one person may ask for, and how much of that is in use."""

from collections.abc import Sequence

from devpod_spawner.core.api import results
from devpod_spawner.core.hardware.profiling import may_profile
from devpod_spawner.core.queue.checks import waiting_under
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.leases import lease_view
from devpod_spawner.core.queue.terms import classes_open_to
from devpod_spawner.core.queue.timelines.allowances import Allowances
from devpod_spawner.core.users.people import Person, is_open_to


def limits_view(person: Person, waiting: Sequence[QueueItem], cluster_state: ClusterState) -> results.Limits:
    settings, groups, allowances = cluster_state.settings, person.groups, Allowances(cluster_state)
    types = (
        name
        for name, gpu in cluster_state.capacity.catalog.items()
        if is_open_to(gpu.settings.groups, groups)
    )
    return results.Limits(
        leases=[lease_view(settings.leases, name, groups) for name in (*types, None)],
        quotas=[
            results.Quota(
                group=cap.group,
                limit=cap.limit,
                gpu_type=cap.gpu_type,
                title=cap.title,
                allowed=cap.allowed,
                used=waiting_under(cap, waiting, cluster_state)
                if cap.limit == "waiting"
                else allowances.in_use(cap),
            )
            for cap in allowances.caps(person.owner)
        ],
        priorities=classes_open_to(settings.queue, groups),
        max_pod_nodes=cluster_state.settings.multi_node.max_nodes,
        may_book=is_open_to(settings.queue.booking_groups, groups),
        may_profile=may_profile(settings.profiling, groups),
        warning_seconds=sorted(
            (int(each.total_seconds()) for each in settings.leases.warnings), reverse=True
        ),
    )
