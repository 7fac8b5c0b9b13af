"""The query that asks which output folders may be removed."""

from pydantic import Field

from devpod_spawner.core.api.requests import Query


class RemovableOutputs(Query):
    """A folder that holds the outputs of several jobs goes only if all are named."""

    also: str = Field("", description="The ids of other jobs whose outputs may go with it, with commas.")
