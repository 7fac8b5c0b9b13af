"""Who git says a pod's commits are by. agent/init/git.py reads the variables."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from devpod_spawner.core.users.access import Author
from devpod_spawner.core.users.people import Person


def author_of(account: Mapping[str, Any], now: datetime) -> Author:
    """From GitHub's profile. Its `email` is left alone: OAuthenticator may have filled in a hidden one."""
    name = " ".join(re.sub(r"[\x00-\x1f]", " ", account.get("name") or "").split())[:255]
    return Author(
        at=now, name=name or account["login"], email=_private_address(account["id"], account["login"])
    )


def git_variables(person: Person, author: Author | None) -> dict[str, str]:
    if author and author.name:
        name, email = author.name, author.email
    elif account := re.fullmatch(r"gh(\d+)", person.owner):  # their profile comes with their next sign-in
        name, email = person.name, _private_address(account[1], person.name)
    else:
        return {}
    return {"DEVPOD_GIT_NAME": name, "DEVPOD_GIT_EMAIL": email}


def _private_address(account_id: int | str, login: str) -> str:
    return f"{account_id}+{login}@users.noreply.github.com"
