"""The operator's settings for dev pods of several nodes."""

from pydantic import Field

from devpod_spawner.core.settings.types import Section

MOST_NODES = 64


class MultiNodeSettings(Section):
    """`DevPod.multi_node`: dev pods of several nodes."""

    max_nodes: int = Field(
        16,
        ge=1,
        le=MOST_NODES,
        description=f"The most nodes of one dev pod, up to {MOST_NODES}. `1` turns `up --nodes` off.",
    )
    cluster_domain: str = Field(
        "cluster.local",
        pattern=r"^[a-z0-9]([a-z0-9.-]{0,98}[a-z0-9])?$",
        description="The cluster's DNS domain, so that short names such as `rank-1` resolve.",
    )
