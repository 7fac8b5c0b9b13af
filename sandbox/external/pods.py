"""Starts and stops the demo's pods."""

import json
from dataclasses import replace

from sandbox.errors import SandboxError
from sandbox.external import manifests, state
from sandbox.external.state import Plan, Routing
from sandbox.kubectl import Kubectl
from sandbox.process import last_lines, wait_for

_CANNOT_START = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")
# Long enough for a first pull of the images.
_START_SECONDS = 600


class HubFailed(SandboxError):
    """The hub did not start. The other pods are up, so `restart-hub` can mend this."""


def start_helpers(kubectl: Kubectl, plan: Plan) -> None:
    _delete(kubectl, "hub", "proxy", "github")
    kubectl.apply(*manifests.shared(), manifests.proxy(plan), *manifests.stand_in_github(plan.images["hub"]))
    _wait_until_ready(kubectl, "proxy")
    _wait_until_ready(kubectl, "github")


def restart_hub(kubectl: Kubectl, plan: Plan) -> Plan:
    """Return the plan with the routing that the hub turned out to need."""
    _delete(kubectl, "hub")
    kubectl.apply(*manifests.hub(plan, state.namespace()))
    try:
        _wait_until_ready(kubectl, "hub")
    except SandboxError as error:
        raise HubFailed(str(error)) from None
    routing = Routing(**json.loads(kubectl("exec", "hub", "--", "cat", manifests.ROUTING_FILE)))
    if routing == plan.routing:
        return plan
    plan = replace(plan, routing=routing)
    _delete(kubectl, "hub", "proxy")
    kubectl.apply(manifests.proxy(plan))
    _wait_until_ready(kubectl, "proxy")
    return restart_hub(kubectl, plan)


def stop(kubectl: Kubectl) -> None:
    """Stop the demo's pods. A job's ended pods stay, so that the hub can record their end when it is back."""
    _delete(kubectl, "hub", "proxy", "github")
    active = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
    kubectl("delete", "pods", "--selector=devpod-spawner.io/kind", active)


def _delete(kubectl: Kubectl, *names: str) -> None:
    kubectl("delete", "pods", "--ignore-not-found", *names)


def _wait_until_ready(kubectl: Kubectl, name: str) -> None:
    def is_ready() -> bool:
        for container in kubectl.get("pod", name)["status"].get("containerStatuses", []):
            waiting = container["state"].get("waiting", {})
            if waiting.get("reason") in _CANNOT_START:
                raise SandboxError(
                    f"The {name} pod cannot start: {waiting.get('message', waiting['reason'])}"
                )
            if ended := container["state"].get("terminated") or container["lastState"].get("terminated"):
                log = last_lines(ended.get("message") or f"(empty; {ended.get('reason')})")
                raise SandboxError(f"The {name} did not start. From its log:\n{log}")
            return bool(container["ready"])
        return False

    what = f"the {name} (see: kubectl -n {state.namespace()} describe pod {name})"
    wait_for(is_ready, what, timeout=_START_SECONDS, interval=0.5)
