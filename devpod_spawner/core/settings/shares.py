"""The settings of what users may show one another."""

from pydantic import Field

from devpod_spawner.core.settings.types import Duration, Section, duration_field


class ShareSettings(Section):
    """`DevPod.shares`: what of a dev pod its owner may open to another user, and for how long."""

    ports: bool = Field(True, description="Users may share a port.")
    jupyterlab: bool = Field(
        True, description="Users may share JupyterLab, whose guest can run code as them."
    )
    default: Duration = duration_field("8h", "How long a share lasts, if its owner does not say.")
    max: Duration = duration_field("7d", "The longest share.")
