"""What the hub tells a job's wrapper of its environment. core/manifests/jobs/python_env.py writes it."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from devpod_spawner.agent.common.report import CannotStart

VARIABLE = "DEVPOD_PYTHON_ENV"


class Recipe(NamedTuple):
    """How to come by the environment."""

    folder: str | None = None
    """A virtual or conda environment to run in, or to build on."""
    file: str | None = None
    setup: str | None = None
    key: str | None = None
    """Stands for all that decides what is built. None if nothing is."""
    store: str = ""
    snapshot: str | None = None
    workdir: str | None = None
    needs_code: bool = False
    """The build reads or changes the project's code, so its copy of the snapshot is kept."""

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "Recipe":
        return cls(**json.loads(environment.get(VARIABLE, "{}")))


class EnvironmentFailed(CannotStart):
    """The environment is missing, or could not be built."""

    reason = "environment_failed"
