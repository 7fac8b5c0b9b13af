"""The fields of a `sub_path`, which name a user's folder as KubeSpawner's templates do."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.people import Person

USER_FIELDS = ("username", "safe_username", "escaped_username", "unescaped_username", "userid")
USER_AND_SERVER_FIELDS = ("user_server", "safe_user_server", "escaped_user_server")
SERVER_FIELDS = ("servername", "safe_servername", "escaped_servername", "unescaped_servername")
HUB_FIELDS = ("namespace", "hubnamespace")
KUBESPAWNER_FIELDS = (*USER_FIELDS, *USER_AND_SERVER_FIELDS, *SERVER_FIELDS, *HUB_FIELDS)

_FIELD = re.compile(r"\{(\w+)\}")


def is_for_each_user(template: str | None) -> bool:
    return not {"owner", *USER_FIELDS, *USER_AND_SERVER_FIELDS}.isdisjoint(_FIELD.findall(template or ""))


def check_template(template: str) -> None:
    rest = _fill(template, dict.fromkeys(("owner", *KUBESPAWNER_FIELDS), "x"))
    if re.search(r"[{}]|^/", rest) or ".." in rest.split("/"):
        raise ValueError(
            "sub_path must be a relative path, with only {owner} and {username} or KubeSpawner's other "
            "names for a user and a server in braces"
        )


def users_part(template: str, person: Person) -> str:
    """The template with all but the server's fields filled in."""
    known = _fields_of(person)
    return _fill(template, {name: known[name] for name in ("owner", *USER_FIELDS, *HUB_FIELDS)})


def folder_of(template: str, person: Person) -> str | None:
    """The user's folder by this template. None is the claim's root."""
    fields = _fields_of(person)
    if is_for_each_user(template) and re.search(r"(?<!username}--)\{\w*servername}", template):
        # Users choose their servers' names. ada's "m" must not be adam's folder, nor a link in her own.
        fields |= dict.fromkeys(SERVER_FIELDS, "")
    folder = _fill(template, fields)
    if template.endswith(tuple(f"{{{name}}}" for name in (*SERVER_FIELDS, "escaped_user_server"))):
        folder = folder.rstrip("-")  # as KubeSpawner does for the server that has no name
    return "/".join(PurePosixPath(folder.lstrip("/")).parts) or None


def _fields_of(person: Person) -> dict[str, str]:
    plain = dict.fromkeys(KUBESPAWNER_FIELDS, "") | dict.fromkeys(
        (*USER_FIELDS, *USER_AND_SERVER_FIELDS), person.name
    )
    return plain | dict(person.template_fields) | {"owner": person.owner}


def _fill(template: str, values: Mapping[str, str]) -> str:
    def value(field: re.Match[str]) -> str:
        text = values.get(field[1], field[0])
        if text.startswith(".") or "/" in text:
            whose = "server's" if field[1] in SERVER_FIELDS else "user"
            raise Refusal(
                "bad_name", f"Your {whose} name cannot name a folder. Ask your administrator to change it."
            )
        return text

    return _FIELD.sub(value, template)
