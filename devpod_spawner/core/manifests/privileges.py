"""Root, sudo and capabilities in the user's container. agent/init/superuser.py does the rest."""

from collections.abc import Iterable, Sequence

from devpod_spawner.core.containers import SIDECAR
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.images.user_groups import has_own_ids
from devpod_spawner.core.manifests.parts import agent_container, hide_unrequested_gpus, set_env
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, container_named
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.users.accounts import can_be_root, privilege_of

# What package managers need, within Pod Security `baseline`. A container runtime would add NET_RAW and MKNOD.
ROOTS_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
GRANTER = "devpod-capabilities"


def grant_privileges(spec: Obj, workload: Workload) -> None:
    """Give root or sudo, in a spec that has all our containers. Those that make folders or stage data get none."""
    main = spec["containers"][0]
    uid = main["securityContext"]["runAsUser"]
    privilege = privilege_of(workload.person, workload.settings.accounts, workload.image_settings)
    if not (privilege and uid):
        return
    _make_root(main, ROOTS_CAPABILITIES)
    set_env(main, {"DEVPOD_UID": str(uid)})
    if privilege == "sudo":
        # The pod's init is root only until it has written the account and its rule.
        main["securityContext"]["allowPrivilegeEscalation"] = True
        set_env(main, {"DEVPOD_SUDO": "1"})
    else:
        _make_root(container_named(spec, SIDECAR), ["DAC_OVERRIDE"])


def reach_roots_files(container: Obj, workload: Workload) -> None:
    """Let a helper read all of a user's disk and keep each file's owner, if the user can be root."""
    if can_be_root(workload.person, workload.settings):
        _make_root(container, ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"])


def _make_root(container: Obj, capabilities: Iterable[str]) -> None:
    context = container["securityContext"]
    held = context.get("capabilities", {}).get("add") or []
    context |= {
        "runAsUser": 0,
        "runAsNonRoot": False,
        "capabilities": {"drop": ["ALL"], "add": list(dict.fromkeys([*held, *capabilities]))},
    }


def grant(
    spec: Obj, capabilities: Iterable[str], settings: Settings, *, image_is_listed: bool = True
) -> None:
    """Add capabilities to the user's container, in a spec that is otherwise finished.

    Kubernetes gives added capabilities to root alone. For other users, an init container leaves a program that
    carries them, and the pod's init starts through it. See agent/init/capabilities.py.
    """
    main, wanted = spec["containers"][0], list(dict.fromkeys(capabilities))
    if not wanted:
        return
    context = main["securityContext"]
    held = context.setdefault("capabilities", {}).get("add") or []
    context["capabilities"]["add"] = list(dict.fromkeys([*held, *wanted]))
    if context["runAsUser"] == 0:
        return
    if not (granter := container_named(spec, GRANTER)):
        if not (image_is_listed or context.get("allowPrivilegeEscalation")):
            _check_unlisted(wanted, settings)
        granter = _granter(main, settings)
        spec["initContainers"].insert(0, granter)
        hide_unrequested_gpus(spec)
    granter["command"] += wanted
    # Without it, the kernel ignores the capabilities of a file.
    context["allowPrivilegeEscalation"] = True


def _check_unlisted(wanted: Sequence[str], settings: Settings) -> None:
    """Refuse capabilities to an unlisted image where users have ids of their own.

    Its shell runs before the pod's init bars setuid programs, so it could take another user's ids.
    """
    if not has_own_ids(settings):
        return
    purpose, other_way = (
        ("This GPU type's fast network", "use one node, or ask your administrator to turn ipc_lock off")
        if "IPC_LOCK" in wanted
        else ("Profiling", "leave profiling out, or ask your administrator to list the image")
    )
    raise Refusal(
        "image_not_allowed",
        f"{purpose} needs {' and '.join(wanted)}, which a hub whose users have ids of their own gives only to "
        f"the images on its list. Choose one of those, {other_way}.",
        "image",
    )


def _granter(main: Obj, settings: Settings) -> Obj:
    container = agent_container(GRANTER, main, settings)
    _make_root(container, ["SETFCAP"])
    afterwards = "escalation" if main["securityContext"].get("allowPrivilegeEscalation") else "no-escalation"
    container["command"] = ["devpod-agent", "grant", afterwards]
    return container
