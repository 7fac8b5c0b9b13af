"""The messages that are known to mean that waiting will not help. One that is not known here is waited out.

Each function takes the words of another program: a runtime, a storage driver, the scheduler or an autoscaler.
"""

import re

# The names of images and the addresses of layers can hold any word.
_NAMES = re.compile(r'"[^"]*"|\S*[/@]\S*')
_NO_SUCH_IMAGE = re.compile(
    r"not found|manifest unknown|name unknown|does not exist|invalid reference format"
    r"|unauthorized|forbidden|denied|authentication required|authorization failed|no basic auth credentials",
    re.IGNORECASE,
)
# A busy registry may also say "denied". A layer is fetched only once the image has been found and allowed.
_PULL_IS_RETRIED = re.compile(
    r"too ?many ?requests|rate.?limit|(rate|quota|qps) exceeded|\b(408|429|5\d\d) [A-Z]|time(d )?out"
    r"|deadline exceeded|connection (reset|refused)|failed to (copy|extract|prepare|commit)|content digest"
    r"|\b(lease|snapshot)\b",
    re.IGNORECASE,
)
_GRPC_CODE = re.compile(r"rpc error: code = (\w+)")
_BAD_CLAIM_CODES = ("InvalidArgument", "OutOfRange", "Unimplemented")
_BAD_CLAIM = re.compile(
    r'storageclass\S* "[^"]+" not found|InvalidArgument|not support|only supports?|cannot be ReadWriteMany',
    re.IGNORECASE,
)
_STORAGE_IS_BUSY = re.compile(
    r"Aborted|DeadlineExceeded|code = (Unavailable|Canceled)|object has been modified"
)
_MISSING_OBJECT = re.compile(r'(secret|configmap) "[^"]+" not found|references non-existent')
_BAD_CONTAINER = re.compile(
    r"couldn't find key|runAsNonRoot|non-root policy|no command specified|executable file not found"
    r"|unable to find (user|group)|no users found|not a directory|invalid environment variable|invalid UTF-8"
    r"|failed to create subPath directory"
    r"|(exec: |chdir to cwd ).*(no such file|permission denied|is a directory)"
)
_NODE_IS_TAKEN = re.compile(
    r"Insufficient |Too many pods|didn't match|didn't satisfy|node affinity conflict|were unschedulable"
    r"|untolerated taint|free ports|max volume count"
)
_NODE_IS_SETTLING = re.compile(r"not-ready|unreachable|uninitialized|unbound")
_WILL_NOT_GROW = re.compile(
    r"max node group size reached|max (cluster|total nodes)[\w ,./]* reached|Insufficient |didn't match"
    r"|untolerated taint|exceed limits|limits have been exhausted|incompatible requirements|did not tolerate"
    r"|no instance type (satisfied|has enough) resources"
)
# An answer covers every pool, and one that may grow later is enough. An offering is a cloud's stock of the moment.
_MAY_GROW_LATER = re.compile(r"backoff|not ready|unbound|\bpvc\b|offering")


def is_final_pull(said: str) -> bool:
    """Whether the image is not there, is not open to this pod, or has a name that no image can have."""
    words = _NAMES.sub(" ", said)
    return bool(_NO_SUCH_IMAGE.search(words)) and not _PULL_IS_RETRIED.search(words)


def is_final_provisioning(said: str) -> bool:
    """Whether the claim itself is at fault. A CSI driver's code says that better than its words."""
    code = _GRPC_CODE.search(said)
    return code[1] in _BAD_CLAIM_CODES if code else bool(_BAD_CLAIM.search(said))


def is_storage_busy(said: str) -> bool:
    """Whether a driver's error is known to mean only that its work goes on. It is then no fault at all."""
    return bool(_STORAGE_IS_BUSY.search(said))


def is_final_mount(said: str) -> bool:
    return bool(_MISSING_OBJECT.search(said))


def is_final_creation(said: str) -> bool:
    """Whether a container's own settings, and not its node's state, keep it from being made or started."""
    return bool(_MISSING_OBJECT.search(said) or _BAD_CONTAINER.search(said))


def is_final_on_its_node(said: str) -> bool:
    """Whether the scheduler's refusal will last, for a pod that is pinned so that no autoscaler can help it."""
    return bool(_NODE_IS_TAKEN.search(said)) and not _NODE_IS_SETTLING.search(said)


def is_final_for_autoscaler(said: str) -> bool:
    return bool(_WILL_NOT_GROW.search(said)) and not _MAY_GROW_LATER.search(said)
