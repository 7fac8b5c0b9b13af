"""Capabilities for the user's container that take effect whatever its uid.

Kubernetes gives added capabilities to root alone. For other users, an init container leaves a program that
carries them, and the launcher starts through it. See agent/init/capabilities.py.
"""

from collections.abc import Iterable, Sequence

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.images.user_groups import has_own_ids
from devpod_spawner.core.manifests.parts import agent_container, hide_unrequested_gpus
from devpod_spawner.core.objects import Obj, container_named
from devpod_spawner.core.settings.devpod import Settings

GRANTER = "devpod-capabilities"


def grant(
    spec: Obj, capabilities: Iterable[str], settings: Settings, *, image_is_listed: bool = True
) -> None:
    """For a spec that is otherwise finished."""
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
    container["securityContext"] |= {
        "runAsUser": 0,
        "runAsNonRoot": False,
        "capabilities": {"drop": ["ALL"], "add": ["SETFCAP"]},
    }
    afterwards = "escalation" if main["securityContext"].get("allowPrivilegeEscalation") else "no-escalation"
    container["command"] = ["devpod-agent", "grant", afterwards]
    return container
