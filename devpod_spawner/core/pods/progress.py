"""The progress of a start that is under way."""

from dataclasses import dataclass

from devpod_spawner.core.api.results import Stage


@dataclass(frozen=True)
class Progress:
    """The stage that a pod's start is at, and what it waits for there."""

    stage: Stage
    message: str
    has_just_begun: bool = False
    is_retrying: bool = False
    """Something has failed, and Kubernetes tries it again."""
    is_gated: bool = False
    """Another controller holds the pod back, so no time limit runs."""
