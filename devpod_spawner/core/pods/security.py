"""Pod Security's refusals of what profiling, fast networks and root add, in terms of what was asked for."""

import re

from devpod_spawner.core.errors import Refusal

_PROFILING = re.compile(r'"(PERFMON|SYS_PTRACE|SYS_ADMIN)"|seccompProfile\.type to "Unconfined"')
_FABRIC = re.compile(r'"IPC_LOCK"')


def forbidden_extra(said: str) -> Refusal | None:
    """The refusal for a user, if the API server's message is Pod Security's about one of these features."""
    level = re.search(r'violates PodSecurity "(\w+)', said)
    if level and (found := _PROFILING.search(said)):
        need = f"Profiling needs {found[1] or 'seccomp turned off'}"
        other_way = "Leave profiling out"
    elif level and _FABRIC.search(said):
        need, other_way = "This GPU type's fast network needs IPC_LOCK", "Use one node"
    elif level and '"DAC_OVERRIDE"' in said:
        return Refusal(
            "pod_security",
            f"This would run with root or sudo, which the namespace's Pod Security level, {level[1]}, forbids. "
            "Ask your administrator to label the namespace pod-security.kubernetes.io/enforce=baseline, or to "
            "turn root and sudo off.",
        )
    else:
        return None
    return Refusal(
        "pod_security",
        f"{need}, which the namespace's Pod Security level, {level[1]}, forbids. {other_way}, or ask your "
        "administrator to label the namespace pod-security.kubernetes.io/enforce=privileged.",
    )
