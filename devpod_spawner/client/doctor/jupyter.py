"""Whether Jupyter works in each running pod."""

from ..errors import DevPodError
from ..models.doctor import Finding
from ..names import command_for
from ..transport.hub import Hub
from .findings import Check

JUPYTER = Check("jupyter")


def check_jupyter(hub: Hub) -> list[Finding]:
    try:
        pods = hub.call("GET", "pods")
    except DevPodError:  # the checks before this one have said why
        return []
    findings = []
    for pod in pods:
        name, reason = pod["name"], pod["reason"]
        message = f"Pod {name}: {pod['message']}"
        if reason == "jupyter_failing":
            fix = (
                f"Read the log with: {command_for('ssh', name)} -- tail -50 /opt/devpod/run/jupyter.log. If a "
                "`pip install` broke Jupyter, uninstall that package. Jupyter is tried again by itself."
            )
            findings.append(JUPYTER.fault(reason, message, fix))
        elif reason == "jupyter_frozen":
            fix = "It may only be waiting for a slow disk, and then recovers by itself."
            findings.append(JUPYTER.fault(reason, message, fix))
        elif reason == "jupyter_config_skipped":
            fix = f"Correct that setting. Then run: {command_for('down', name)}, and {command_for('up', name)} --again"
            findings.append(JUPYTER.warning(reason, message, fix))
    return findings
