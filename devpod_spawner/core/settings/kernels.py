"""The settings of the GPU kernels that a dev pod without GPUs is offered."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from devpod_spawner.core.settings.types import Counts, Duration, Section


def _never_is_none(value: Any) -> Any:
    return None if value == "never" else value


class KernelSettings(Section):
    """`DevPod.kernels`: the GPU kernels on offer, and when an idle one gives its GPUs back."""

    enabled: bool = Field(True, description="Offer them. `devpodctl shell` works either way.")
    release_after: Annotated[Duration | None, BeforeValidator(_never_is_none)] = Field(
        "10m",  # type: ignore[assignment]
        description="An idle kernel then saves its variables and gives its GPUs back. "
        "With `never`, only the rules of `idle` apply.",
    )
    counts: Counts | None = Field(
        None, description="The numbers of GPUs that get a kernel. Default: all that a type is offered in."
    )
