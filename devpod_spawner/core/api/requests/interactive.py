"""The request for an interactive job."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from devpod_spawner.core.api.requests import Argument, PythonEnv, Request, Short, WholePath
from devpod_spawner.core.api.results import Purpose


class StartInteractive(Request):
    """Run a GPU kernel or a shell, on a dev pod's image and disks."""

    purpose: Purpose
    gpu: Short = Field(description="As for a pod: `h100:2`.")
    command: list[Argument] = Field(
        default_factory=list,
        max_length=4096,
        description="A kernel's program. A shell has none: it runs for as long as you are connected over SSH.",
    )
    workdir: WholePath | None = Field(
        None, description="Default, and where the job has no such folder: the workspace."
    )
    env: dict[Short, Argument] = Field(default_factory=dict, max_length=256)
    python_env: PythonEnv | None = None
    name: Annotated[str, Field(max_length=4096)] | None = Field(None, description="Listings show its end.")
    duration: Short | None = Field(None, description="The lease. Default: that of a dev pod with these GPUs.")
    priority: Short | None = Field(None, description="A priority class from `limits`.")
    secret: Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")] | None = Field(
        None, description="The command gets it as `DEVPOD_ATTACHED_SECRET`. No answer or log shows it."
    )
    holder_port: int | None = Field(
        None, ge=1, le=65535, description="The job ends once this TCP port of the pod takes no connections."
    )
    public_key: Annotated[str, Field(pattern=r"^ssh-ed25519 [A-Za-z0-9+/]{68}$")] | None = Field(
        None, description="Opens SSH on port 2224 of the job, to the pod alone, for this key."
    )
    idempotency_key: Annotated[Short, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _only_a_kernel_has_a_command(self) -> Self:
        if bool(self.command) != (self.purpose == "kernel"):
            raise ValueError("a kernel needs a command, and a shell takes none")
        return self
