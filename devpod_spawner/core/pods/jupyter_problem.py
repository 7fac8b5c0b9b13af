"""What the owner of a running pod is told when its Jupyter does not start or answer."""

from devpod_spawner.core.idle.probe import JupyterProblem


def jupyter_facts(problem: JupyterProblem | None) -> dict[str, str]:
    """The reason and the message that a running pod shows when its Jupyter does not start or answer."""
    if problem is None:
        return {}
    cause = problem.cause.rstrip(".")
    if problem.frozen:
        message = (
            f"Jupyter is frozen: {cause}. SSH works, and kernels go on. To start it again, which ends its "
            "kernels and terminals, run in the pod: pkill -9 -f jupyterhub-singleuser"
        )
        return {"reason": "jupyter_frozen", "message": message}
    if problem.runs_without_config:
        message = (
            f"Jupyter runs without your settings in ~/.jupyter, because it does not start with them: {cause}."
        )
        return {"reason": "jupyter_config_skipped", "message": message}
    return {
        "reason": "jupyter_failing",
        "message": f"Jupyter cannot start: {cause}. SSH works, and the log is /opt/devpod/run/jupyter.log.",
    }
