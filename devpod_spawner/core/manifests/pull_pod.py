"""The pull pod, which has a node pull a waiting request's image and does nothing else."""

from devpod_spawner.core import names
from devpod_spawner.core.containers import SIDECAR
from devpod_spawner.core.manifests.parts import RUN_ONCE, confinement, helper_pod, hide_unrequested_gpus
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.pods.limit_ranges import HELPER_LIMITS
from devpod_spawner.core.queue.head_starts import Pull
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.units import quantities

KIND = "pull"
# It ends a pull that hangs, also with the hub down.
_DEADLINE_SECONDS = 3 * 3600


def pull_pod_manifest(pull: Pull, settings: Settings) -> Obj:
    """It names its node, so it preempts nothing. It has no GPU and no volume, and our policies give it no network."""
    what = pull.what

    def container(name: str, image: str) -> Obj:
        return {
            "name": name,
            "image": image,
            "command": ["sh", "-c", ":"],
            # With no request, Kubernetes would set the whole limit aside.
            "resources": {
                "requests": {"cpu": "0", "memory": "0"},
                "limits": quantities({resource: HELPER_LIMITS[resource] for resource in ("cpu", "memory")}),
            },
            "securityContext": confinement(what.uid, what.gid),
        }

    users = container(KIND, what.image) | ({"imagePullPolicy": what.policy} if what.policy else {})
    spec: Obj = {
        "nodeName": pull.node,
        "initContainers": [],
        "containers": [container(SIDECAR, settings.ssh.image), users],
        "imagePullSecrets": [{"name": name} for name in what.secrets],
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "tolerations": pull.item.request.tolerations,
        "activeDeadlineSeconds": _DEADLINE_SECONDS,
        "terminationGracePeriodSeconds": 1,
        **RUN_ONCE,
    }
    inherited = {
        "serviceAccountName": what.service_account or None,
        "runtimeClassName": what.runtime_class,
        "hostUsers": what.host_users,
    }
    spec |= {field: value for field, value in inherited.items() if value is not None}
    hide_unrequested_gpus(spec)
    labels = {**names.MANAGED_BY, names.OWNER: pull.item.owner}
    return helper_pod(KIND, {"name": pull.name, "labels": labels}, spec)
