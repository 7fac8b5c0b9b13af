"""Whether users are held to the ids that the operator gives them."""

from collections.abc import Iterable

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import some
from devpod_spawner.core.doctor.pod_security import POD_SECURITY
from devpod_spawner.core.images.user_groups import accepts_images_groups, lax_nodes, needs_strict_groups
from devpod_spawner.core.objects import Node
from devpod_spawner.core.settings.devpod import Settings


def judge_accounts(settings: Settings, nodes: Iterable[Node]) -> list[Finding]:
    if not (needs_strict_groups(settings) and (lax := lax_nodes(nodes))):
        return []
    effect = "can put them in any group of your file server"
    if not accepts_images_groups(settings):
        effect = "is refused, since it could put them in any group of your file server"
    return [
        POD_SECURITY.warning(
            "images_choose_groups",
            f"Users have ids of their own, but an image that one brings {effect}: supplementalGroupsPolicy is not "
            f"supported on {some(lax)}.",
            "Upgrade to Kubernetes 1.33 with containerd 2.0 or CRI-O 1.31. Or have the file server look groups up "
            "itself, and set DevPod.accounts.accept_groups_from_images.",
        )
    ]
