"""The body of a dev pod's change of size."""

from pydantic import Field

from devpod_spawner.core.api.requests import Request, Short


class ResizePod(Request):
    """Change a running dev pod's size. With only `end`, this agrees to more for the resize that waits."""

    gpu: Short | None = Field(None, description="`h100:4`, `h100` for one, or `cpu`. Default: as it is.")
    cpu: Short | None = Field(None, description="Cores. Default: as it is, or with `gpu`, the GPUs' share.")
    memory: Short | None = Field(None, description="Such as `64Gi`, with the same default.")
    duration: Short | None = Field(
        None, description="A new lease, from its turn. Default: a pod that keeps GPUs keeps its lease's end."
    )
    end: list[Short] = Field(
        default_factory=list,
        max_length=256,
        description="The ids of busy `programs` that may be ended. It waits for any other that is busy.",
    )
    dry_run: bool = Field(
        False, description="Say when it would happen and what would end, and change nothing."
    )
