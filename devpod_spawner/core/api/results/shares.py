"""Results about what users show one another."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated


@dataclass(kw_only=True)
class Share:
    """One user's way into one port of another's dev pod, or into its JupyterLab."""

    id: str
    owner: str
    pod: str
    user: Annotated[str, "The guest."]
    port: Annotated[int | None, "Null: the whole JupyterLab."]
    received: Annotated[bool, "Whether you are the guest."]
    url: Annotated[str, "The link for the guest. It is no secret, since the hub asks who they are."]
    expires_at: Annotated[datetime, "It ends sooner if the pod stops."]
