"""Root and sudo in the user's container, within Pod Security `baseline`. agent/init/superuser.py does the rest."""

from collections.abc import Iterable

from devpod_spawner.core.manifests.parts import set_env
from devpod_spawner.core.manifests.sidecar import SIDECAR
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, container_named
from devpod_spawner.core.users.accounts import can_be_root, privilege_of

# What package managers need. A container runtime would add NET_RAW and MKNOD.
ROOTS_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)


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
        sidecar = container_named(spec, SIDECAR)
        _make_root(sidecar, ["DAC_OVERRIDE"])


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
