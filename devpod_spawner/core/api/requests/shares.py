"""The body of a new share."""

from pydantic import Field

from devpod_spawner.core.api.requests import Request, Short


class SharePod(Request):
    """Let another user into one port of a running dev pod, or its JupyterLab. Sharing it again sets a new end."""

    user: Short = Field(description="Their name on this hub.")
    port: int | None = Field(
        None, ge=1, le=65535, description="Default: the whole JupyterLab, in which they can run code as you."
    )
    duration: Short | None = Field(None, description="`90m`, `2d`. Default: the operator's, usually `8h`.")
