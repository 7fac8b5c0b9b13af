"""What the stand-in knows. Accounts and tokens are kept in a file; faults end with the process."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .defaults import ADMIN_TEAM, ORGANIZATION
from .messages import Refusal

_FIRST_ID = 1001


@dataclass
class Account:
    """A GitHub user, with their memberships and keys."""

    id: int
    login: str
    organizations: list[str]  # every membership is private
    teams: list[str]  # as "organization:slug"
    invitations: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    deleted: bool = False
    name: str | None = None


@dataclass(frozen=True)
class Grant:
    """Whose a token is, and its scopes."""

    account_id: int
    scopes: list[str]


class State:
    """All accounts, tokens and faults."""

    def __init__(self, file: Path | None, client_id: str, client_secret: str) -> None:
        self._file = file
        saved = json.loads(file.read_text()) if file and file.exists() else {"accounts": [], "tokens": {}}
        self._accounts = [Account(**account) for account in saved["accounts"]]
        self.tokens = {token: Grant(**grant) for token, grant in saved["tokens"].items()}
        # The team just above each nested one. Both are "organization:slug".
        self.parents: dict[str, str] = saved.get("parents", {})
        self.client = (client_id, client_secret)
        # (kind, account id): a fault for one account, or with None for everyone.
        self.faults: set[tuple[str, int | None]] = set()
        self.requests: Counter[str] = Counter()

    def save(self) -> None:
        if self._file:
            saved = {"accounts": self._accounts, "tokens": self.tokens, "parents": self.parents}
            partial = self._file.with_suffix(".partial")
            partial.write_text(json.dumps(saved, default=asdict))
            partial.replace(self._file)

    def by_id(self, account_id: int) -> Account | None:
        return next((a for a in self._accounts if a.id == account_id and not a.deleted), None)

    def by_login(self, login: str) -> Account | None:
        return next((a for a in self._accounts if a.login.lower() == login.lower() and not a.deleted), None)

    def ensure(self, login: str) -> Account:
        """The login's account. An unused name becomes a new one, with an id that no other has had."""
        if account := self.by_login(login):
            return account
        check_login(login)
        account = Account(
            id=_FIRST_ID + len(self._accounts),
            login=login,
            organizations=[] if login.lower() == "outsider" else [ORGANIZATION],
            teams=[ADMIN_TEAM] if login.lower() == "admin" else [],
        )
        self._accounts.append(account)
        return account

    def has_fault(self, kind: str, account: Account | None) -> bool:
        return bool(self.faults & {(kind, None), (kind, account.id if account else None)})


def check_login(login: str) -> None:
    """Refuse a bad login. The rule is looser than GitHub's, for names that other authenticators allow."""
    if not login.strip() or "/" in login or not login.isprintable() or len(login) > 255:
        raise Refusal(422, "A user name is 1 to 255 printable characters, without '/'.")
