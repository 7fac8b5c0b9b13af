"""The sidecar that takes connections for a dev pod or a job's rank, and brings our programs with it."""

from collections.abc import Sequence

from devpod_spawner.core import names
from devpod_spawner.core.containers import SIDECAR
from devpod_spawner.core.manifests.parts import agent_container, from_field, set_env
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.devpod import AGENT_FOLDER

SSH_USER = "dev"
PLAIN_SSH_PORT = 2222
AGENT_PORT = 2223
_INFO_MOUNT = {"name": "devpod-info", "mountPath": "/etc/devpod/info", "readOnly": True}
# Puts the image's PATH back in login shells, after /etc/profile has reset it. It comes from an annotation
# because a subPath of the agent's folder would race the sidecar that fills it.
PROFILE_ANNOTATION = {names.PROFILE: f". {AGENT_FOLDER}/etc/profile.sh"}


def under_agent(program: str, command: Sequence[str]) -> list[str]:
    """The `args` that run a command under one of our programs. The image's ENTRYPOINT still sets the environment."""
    # The sidecar has no startup probe, which would cost a second, so it may still be copying.
    # It may also never start, and a container's first process ignores a signal that it does not trap.
    wait = f"trap 'exit 143' TERM; until [ -e {AGENT_FOLDER}/ready ]; do sleep 0.05; done"
    return ["sh", "-c", f'{wait}; exec {AGENT_FOLDER}/libexec/{program} "$@"', "devpod", *command]


def agent_url(pod: Obj) -> str | None:
    address = pod.get("status", {}).get("podIP")
    return f"http://{f'[{address}]' if ':' in address else address}:{AGENT_PORT}" if address else None


def _annotation_volume(name: str, path: str, annotation: str) -> Obj:
    field = {"fieldPath": f"metadata.annotations['{annotation}']"}
    return {"name": name, "downwardAPI": {"items": [{"path": path, "fieldRef": field}]}}


def add_pod_sidecar(spec: Obj, workload: Workload, ticket_key: str) -> None:
    """Give a dev pod its sidecar, as a plain container that outlasts the user's: see agent/sidecar/outlasting.py.

    After a native one, the kubelet would start the user's container only at its next look, which comes once a second.
    """
    sidecar = _sidecar(spec, workload, ticket_key, public=workload.settings.ssh.node_port)
    sidecar["volumeMounts"].append(dict(_INFO_MOUNT))
    set_env(sidecar, {"DEVPOD_LEASE_LEEWAY": f"{workload.settings.leases.leeway.total_seconds():.0f}"})
    if (
        spec.get("restartPolicy") == "Never"
    ):  # the operator's choice, under which only a native one is restarted
        spec["initContainers"].append(sidecar | {"restartPolicy": "Always"})
    else:
        # Under `Always`, a pod that has ended itself would exit over and over, and keep its GPUs.
        spec["restartPolicy"] = "OnFailure"
        spec["containers"].append(sidecar)


def add_sidecar(spec: Obj, workload: Workload, ticket_key: str) -> Obj:
    """Give a job's rank its sidecar, as a native one, which alone is restarted in a pod that runs once."""
    sidecar = _sidecar(spec, workload, ticket_key, public=False) | {"restartPolicy": "Always"}
    spec["initContainers"].append(sidecar)
    return sidecar


def _sidecar(spec: Obj, workload: Workload, ticket_key: str, *, public: bool) -> Obj:
    """Add the volumes that the sidecar shares with the user's container, and return it."""
    main = spec["containers"][0]
    main["volumeMounts"] += [
        dict(_INFO_MOUNT),
        {
            "name": "devpod-profile",
            "mountPath": "/etc/profile.d/00-devpod.sh",
            "subPath": "profile.sh",
            "readOnly": True,
        },
    ]
    spec["volumes"] += [
        _annotation_volume("devpod-info", "expires_at", names.EXPIRES_AT),
        # Apart, since a container fails to start if its subPath's volume is rewritten just then.
        _annotation_volume("devpod-profile", "profile.sh", names.PROFILE),
        {"name": "devpod-ssh", "secret": {"secretName": names.ssh_secret(workload.person.owner)}},
        {"name": "devpod-sshd-tmp", "emptyDir": {}},
    ]
    sidecar = agent_container(SIDECAR, main, workload.settings)
    sidecar["volumeMounts"] += [
        {"name": "devpod-ssh", "mountPath": "/etc/devpod/ssh", "readOnly": True},
        {"name": "devpod-sshd-tmp", "mountPath": "/tmp"},
    ]
    return sidecar | {
        "command": ["devpod-agent", "sidecar"],
        "env": [
            from_field("DEVPOD_POD_UID", "metadata.uid"),
            {"name": "DEVPOD_TICKET_KEY", "value": ticket_key},
            {"name": "DEVPOD_SSH_BIND", "value": "0.0.0.0" if public else "127.0.0.1"},
        ],
        "ports": [
            {"name": "ssh", "containerPort": PLAIN_SSH_PORT},
            {"name": "ssh-websocket", "containerPort": AGENT_PORT},
        ],
    }
