"""What users show one another."""

from ...core.api.results import shares as share_results
from .. import formats
from ..records import Record


class Share(Record, share_results.Share):
    """One user's way into one port of another's dev pod, or into its JupyterLab."""

    @property
    def what(self) -> str:
        return f"port {self.port}" if self.port else "JupyterLab"

    def cells(self) -> dict[str, str]:
        return {
            "Who": f"from {self.owner}" if self.received else f"to {self.user}",
            "Pod": self.pod,
            "What": self.what,
            "Until": formats.short_time(self.expires_at),
            "Link": self.url,
        }
