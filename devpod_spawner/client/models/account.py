"""A user, with their secrets and SSH keys."""

from ...core.api import results
from .. import formats
from ..records import Record


class User(Record, results.Me):
    """The user who is signed in."""


class Secret(Record, results.Secret):
    """A variable or a registry login. Its value is never shown again."""

    def cells(self) -> dict[str, str]:
        return {"Name": self.name, "Kind": self.kind, "Updated": formats.ago(self.updated_at)}


class Key(Record, results.Key):
    """An SSH public key."""

    def cells(self) -> dict[str, str]:
        return {
            "ID": self.id,
            "Source": self.source,
            "Title": self.title,
            "Fingerprint": self.fingerprint,
            "Type": self.type,
            "Added": formats.ago(self.added_at),
        }
