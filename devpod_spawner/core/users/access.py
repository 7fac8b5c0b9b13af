"""Whether an owner may use the hub, and the stored facts that decide it. A later release must read these models."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, TypeVar

from pydantic import BaseModel

UNDO_DELETION_WITHIN = timedelta(days=30)
UNCHECKED_LOGINS_LAST = timedelta(days=7)
# For one owner, so that the copy in Kubernetes stays small.
MOST_REVOCATIONS = 300

BarKind = Literal["blocked", "deleted", "left", "sign_in_needed"]


class Fact(BaseModel):
    """Something that held from `at` on. Of two about the same thing, the later is true."""

    at: datetime


class Block(Fact):
    """An admin's block, or its lifting."""

    active: bool
    by: str
    reason: str


class Deletion(Fact):
    """The hub's deletion of a user, or their coming back."""

    active: bool
    erased: bool = False
    """Their keys and secrets are gone for good."""


class Membership(Fact):
    """What GitHub last said of the user. `unchecked` means that the hub has no token to ask with."""

    state: Literal["member", "unchecked", "left", "sign_in_needed"]
    token: str | None = None
    """GitHub's token response, encrypted."""


class Author(Fact):
    """The user's name and address at their last sign-in with GitHub, for git in their pods."""

    name: str = ""
    email: str = ""


class AccessRecord(BaseModel):
    """All that decides one owner's access."""

    block: Block | None = None
    deletion: Deletion | None = None
    membership: Membership | None = None
    author: Author | None = None
    revoked_tokens: dict[str, datetime] = {}
    """When each was revoked, by its digest. Browsers' cookies are among them."""
    removed_keys: dict[str, datetime] = {}
    has_plain_folder_names: bool = False
    """`{username}` in a `sub_path` is this owner's name as it is, since their files may be there already."""

    @property
    def is_blocked(self) -> bool:
        return bool(self.block and self.block.active)

    @property
    def is_deleted(self) -> bool:
        return bool(self.deletion and self.deletion.active)

    def is_due_for_erasure(self, now: datetime) -> bool:
        gone = self.deletion
        return bool(gone and gone.active and not gone.erased and now >= gone.at + UNDO_DELETION_WITHIN)

    def merged_with(self, other: "AccessRecord") -> "AccessRecord":
        """The later of each fact from both records, either of which may come from an old backup."""
        return AccessRecord(
            block=_later(self.block, other.block),
            deletion=_later(self.deletion, other.deletion),
            membership=_later(self.membership, other.membership),
            author=_later(self.author, other.author),
            revoked_tokens=_newest_of(self.revoked_tokens, other.revoked_tokens),
            removed_keys=_newest_of(self.removed_keys, other.removed_keys),
            has_plain_folder_names=self.has_plain_folder_names or other.has_plain_folder_names,
        )


class AddedKey(BaseModel):
    """An SSH key that its owner added at the hub."""

    text: str
    title: str
    added_at: datetime


class OwnerCopy(BaseModel):
    """What Kubernetes keeps of an owner, so that it outlives our database."""

    name: str
    hub_user: str | None = None
    github_id: int | None = None
    keys: list[AddedKey] = []
    access: AccessRecord = AccessRecord()


class Bar(BaseModel):
    """Why an owner is kept out, in words for them."""

    kind: BarKind
    since: datetime
    message: str


def bar_of(record: AccessRecord) -> Bar | None:
    if (block := record.block) and block.active:
        message = f"{block.by} blocked this account: {block.reason}"
        return Bar(kind="blocked", since=block.at, message=f"{message.rstrip('.')}. An admin can lift that.")
    if (deletion := record.deletion) and deletion.active:
        return Bar(kind="deleted", since=deletion.at, message="This account was deleted.")
    if (membership := record.membership) and membership.state == "left":
        message = (
            "GitHub no longer shows this account as a member of what this hub admits. "
            "Once it does, sign in again."
        )
        return Bar(kind="left", since=membership.at, message=message)
    if membership and membership.state == "sign_in_needed":
        message = (
            "The hub can no longer ask GitHub about this account. "
            "Sign in again in a browser, or run `devpodctl login`."
        )
        return Bar(kind="sign_in_needed", since=membership.at, message=message)
    return None


class AccessProblem(NamedTuple):
    """A bar, or a login that will soon meet one, as an admin sees it."""

    state: BarKind | Literal["unchecked"]
    since: datetime
    message: str


def access_problem(record: AccessRecord, now: datetime) -> AccessProblem | None:
    bar, membership = bar_of(record), record.membership
    if bar and bar.kind == "deleted":
        until = bar.since + UNDO_DELETION_WITHIN
        message = f"Their keys and secrets are kept until {until:%Y-%m-%d}."
        return AccessProblem("deleted", bar.since, message) if now < until else None
    if bar:
        return AccessProblem(bar.kind, bar.since, bar.message)
    if (
        membership
        and membership.state == "unchecked"
        and now < (end := membership.at + UNCHECKED_LOGINS_LAST)
    ):
        message = f"Their logins work until {end:%Y-%m-%d}, unless they sign in before then."
        return AccessProblem("unchecked", membership.at, message)
    return None


def revocations(digests: Iterable[str], at: datetime) -> AccessRecord:
    return AccessRecord(revoked_tokens=dict.fromkeys(digests, at))


_Fact = TypeVar("_Fact", bound=Fact)


def _later(one: _Fact | None, other: _Fact | None) -> _Fact | None:
    """The later of two facts. At the same time, `other` wins."""
    return one if one and (other is None or one.at > other.at) else other


def _newest_of(one: Mapping[str, datetime], other: Mapping[str, datetime]) -> dict[str, datetime]:
    oldest_first = dict(sorted([*one.items(), *other.items()], key=lambda item: item[1]))
    return dict(sorted(oldest_first.items(), key=lambda item: item[1])[-MOST_REVOCATIONS:])
