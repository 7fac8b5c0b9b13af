"""What tests may do to the stand-in that nobody can do to GitHub. `client.GitHub` calls these."""

from dataclasses import asdict
from typing import Any

from .messages import Refusal
from .state import State, check_login

PREFIX = "/stand-in/"
FAULTS = ("outage", "rate_limit", "app_not_approved", "saml_required", "ip_not_allowed")


class Control:
    """The commands that change accounts and cause faults."""

    def __init__(self, state: State) -> None:
        self._state = state

    def update(self, login: str, changes: dict[str, Any]) -> dict[str, Any]:
        account = self._state.ensure(login)
        if unknown := changes.keys() - (vars(account).keys() - {"id"}):
            raise Refusal(422, f"An account has no {', '.join(sorted(unknown))}.")
        if (new_login := changes.get("login")) is not None:
            check_login(new_login)
            if self._state.by_login(new_login) not in (None, account):
                raise Refusal(422, f"The name {new_login} is taken.")
        vars(account).update(changes)
        return asdict(account)

    def nest_team(self, team: str, parent: str) -> None:
        self._state.parents[team.lower()] = parent.lower()

    def revoke_tokens(self, login: str) -> None:
        account, tokens = self._state.ensure(login), self._state.tokens
        self._state.tokens = {
            token: grant for token, grant in tokens.items() if grant.account_id != account.id
        }

    def set_fault(self, kind: str, login: str | None, active: bool) -> None:
        if kind not in FAULTS:
            raise Refusal(422, f"The faults are {', '.join(FAULTS)}.")
        fault = (kind, self._state.ensure(login).id if login else None)
        (self._state.faults.add if active else self._state.faults.discard)(fault)

    def count_requests(self, prefix: str) -> int:
        return sum(count for path, count in self._state.requests.items() if path.startswith(prefix))
