"""Every name and label that we put on Kubernetes objects. They outlive releases: never change one."""

import hashlib
import re
from collections.abc import Iterator
from itertools import chain, count

from devpod_spawner.core.errors import Refusal, quoted

MANAGED_BY = {"app.kubernetes.io/managed-by": "devpod-spawner"}

KIND = "devpod-spawner.io/kind"
OWNER = "devpod-spawner.io/owner"
POD = "devpod-spawner.io/pod"
JOB = "devpod-spawner.io/job"
LAUNCH = "devpod-spawner.io/group"
DISK = "devpod-spawner.io/disk"
GPU_TYPE = "devpod-spawner.io/gpu-type"
GPUS = "devpod-spawner.io/gpus"
PREEMPTIBLE = "devpod-spawner.io/preemptible"
PROFILING = "devpod-spawner.io/profiling"
# On an interactive job: `kernel` or `shell`, and the uid of its dev pod.
INTERACTIVE = "devpod-spawner.io/interactive"
ATTACHED_TO = "devpod-spawner.io/attached-to"
# On the nodes of a multi-node dev pod: their common name, the rank, and on all but rank 0 the uid of rank 0.
PEERS = "devpod-spawner.io/peers"
RANK = "devpod-spawner.io/rank"
HEAD = "devpod-spawner.io/head"

# Annotations
USER = "devpod-spawner.io/user"
NODE = "devpod-spawner.io/node"
EXPIRES_AT = "devpod-spawner.io/expires-at"
# Behind a scheduling gate, a pod has its lease's seconds in place of an end. It then gets the time when it was let go.
DEFERRED_LEASE = "devpod-spawner.io/deferred-lease"
BEGAN_AT = "devpod-spawner.io/began-at"
# On a resized pod that has kept its lease: when that lease began.
LEASED_SINCE = "devpod-spawner.io/leased-since"
STOPPED_AT = "devpod-spawner.io/stopped-at"
CHECKED_AT = "devpod-spawner.io/checked-at"
SCHEDULER_WOKEN_AT = "devpod-spawner.io/scheduler-woken-at"
BLOCKED_GPUS = "devpod-spawner.io/blocked-gpus"
PASSED = "devpod-spawner.io/passed"
NOTICES = "devpod-spawner.io/notices"
PROFILE = "devpod-spawner.io/profile"
FOLDER = "devpod-spawner.io/folder"
TOPOLOGY_KEY = "devpod-spawner.io/topology-key"
NODE_PORT = "devpod-spawner.io/node-port"
SHARES = "devpod-spawner.io/shares"
KEYS_VERSION = "devpod-spawner.io/keys-version"
NODE_COUNT = "devpod-spawner.io/nodes"
HEAD_NAME = "devpod-spawner.io/head-name"
LOST_RANKS = "devpod-spawner.io/lost-ranks"
WORKSPACE = "devpod-spawner.io/workspace"
COPY_STATE = "devpod-spawner.io/fill"
# On a claim that an admin gave to someone, whose name therefore no longer says whose disk it is, or which.
HANDED_OVER_AT = "devpod-spawner.io/handed-over-at"
SNAPSHOT = "devpod-spawner.io/snapshot"
HUB_USER = "hub.jupyter.org/username"
HUB_SERVER = "hub.jupyter.org/servername"

# On every pod that does work. Each program reads only its own, and GKE Autopilot reads the Cluster Autoscaler's.
DO_NOT_EVICT = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": "true",
}

TICKET_KEY_SECRET = "devpod-ticket-key"
DEFAULT_POD = "default"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def github_owner(account_id: int) -> str:
    return f"gh{account_id}"


def claim(owner: str, disk: str) -> str:
    # An owner id has no hyphen, so no two pairs give one name.
    return f"devpod-{disk}-{owner}"


def claim_names(first: str) -> Iterator[str]:
    """The names of a disk's claims. It takes the next once one has become a snapshot. No first claim has a dot."""
    return chain([first], (f"{first}.{number}" for number in count(2)))


def disk_snapshot(owner: str, name: str) -> str:
    return f"devpod-snapshot.{digest(owner, name)}"


def copy_pod(claim_uid: str, attempt: int) -> str:
    return f"devpod-copy-{digest(claim_uid)}-{attempt}"


def ssh_secret(owner: str) -> str:
    return f"devpod-ssh-{owner}"


def ssh_service(pod_uid: str) -> str:
    return f"devpod-ssh-{digest(pod_uid)}"


def variables_secret(owner: str) -> str:
    return f"devpod-variables-{owner}"


def notify_secret(owner: str) -> str:
    return f"devpod-notify-{owner}"


def registry_secret(owner: str) -> str:
    return f"devpod-registries-{owner}"


def files_pod(owner: str) -> str:
    return f"devpod-files-{owner}"


def launch(job_id: str, number: int) -> str:
    """The name of one launch's Job, Service and NetworkPolicy. Each has its own, so no rank meets a stale peer."""
    return f"devpod-job-{job_id}-r{number}"


def multi_node_pod(token: str) -> str:
    """The name of the Service, NetworkPolicy and Secret of one start of a multi-node dev pod."""
    return f"devpod-group-{token}"


def peer_pod(multi_node_name: str, rank: int) -> str:
    return f"{multi_node_name}-{rank}"


def rank_host(rank: int | str) -> str:
    return f"rank-{rank}"


def trial(sweep_id: str, number: int) -> str:
    return f"{sweep_id}-{number}"


def preparation(job_id: str) -> str:
    """The id of the job that builds this one's environment and stages its data."""
    return f"{job_id}-prepare"


def is_preparation(job_id: str) -> bool:
    return job_id.endswith(preparation(""))


def sweep_of(job_id: str) -> str | None:
    return job_id.rpartition("-")[0] or None


def output_folder(job_id: str) -> str:
    """A job's folder on the outputs disk. A trial's is inside its sweep's."""
    return job_id.replace("-", "/")


def pod_of_server(server: str) -> str:
    """The pod's name for a hub server. The hub calls a user's main server ""; URLs and commands need a word."""
    return server or DEFAULT_POD


def server_of_pod(pod: str) -> str:
    return "" if pod == DEFAULT_POD else pod


def ssh_host(server: str) -> str:
    return f"devpod-{server}" if server else "devpod"


def check_server_name(server: str) -> None:
    """Refuse a name that is not safe in a URL and as an SSH host. It is JupyterHub 6's rule, held on 5 too."""
    if server == DEFAULT_POD:
        raise Refusal("bad_name", "The name 'default' belongs to your main pod. Choose another.")
    if server:
        check_name(server, "pod", 30)


def check_name(name: str, what: str, longest: int, field: str | None = None) -> None:
    if len(name) > longest or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name):
        raise Refusal(
            "bad_name",
            f"{quoted(name)} cannot name a {what}. Use up to {longest} lower-case letters, digits and hyphens, "
            "starting with a letter.",
            field,
        )
