"""The settings that say where the hub may send users' notices."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from devpod_spawner.core.settings.types import Section, matching

PublicService = Literal["slack", "teams", "discord", "google_chat", "telegram", "ntfy"]
ServerKind = Literal["mattermost", "ntfy", "json"]

_Domain = Annotated[
    str,
    AfterValidator(str.lower),
    matching(r"\*|(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)+", "must be like example.org, *.example.org or *"),
]
# The final slash keeps a user from adding to the host's name or the port.
_Prefix = Annotated[
    str,
    matching(
        r"https?://[a-z0-9.-]+(:[0-9]{1,5})?/([A-Za-z0-9_-][A-Za-z0-9_.-]*/)*",
        "must be an http or https URL with a lower-case host, no login and no query, and end in /",
    ),
]


class NotifySettings(Section):
    """`DevPod.notify`: what the hub may reach with users' notices. By default that is nothing."""

    smtp_url: str = Field(
        "",
        repr=False,
        description="Your mail server, as an Apprise URL: `mailtos://USER:PASSWORD@HOST?from=hub@example.org`.",
    )
    email_domains: list[_Domain] = Field(
        [], description="Where users' addresses may be: `example.org`, `*.example.org`, or `*` for anywhere."
    )
    services: list[PublicService] = Field(
        [],
        description="The public services that users may choose: `slack`, `teams`, `discord`, `google_chat`, "
        "`telegram` and `ntfy`.",
    )
    servers: dict[_Prefix, ServerKind] = Field(
        {},
        description="Servers of your own: how their URLs begin, each with `mattermost`, `ntfy` or `json`. "
        "A `json` server gets a POST with `title` and `message`.",
    )

    @field_validator("smtp_url")
    @classmethod
    def _names_a_sender_and_no_recipient(cls, url: str) -> str:
        if not url:
            return url
        if not re.fullmatch(r"mailtos?://[^\s/?#]+/?\?[^\s#]+", url):
            raise ValueError(
                "must be like mailtos://USER:PASSWORD@HOST?from=hub@example.org, with any space, /, ? or # "
                "in a value written as in a URL, such as %2F"
            )
        options = parse_qs(urlsplit(url).query).keys()
        if "from" not in options or options & {"to", "cc", "bcc"}:
            raise ValueError("needs from=ADDRESS, and takes no to, cc or bcc, since users choose those")
        return url

    @field_validator("servers")
    @classmethod
    def _urls_suit_their_kinds(cls, servers: dict[str, ServerKind]) -> dict[str, ServerKind]:
        for prefix, kind in servers.items():
            if kind == "mattermost" and not prefix.endswith("/hooks/"):
                raise ValueError(f"{prefix} must end in /hooks/, as Mattermost's webhooks do")
            if kind == "ntfy" and urlsplit(prefix).path != "/":
                raise ValueError(f"{prefix} must have no path, as ntfy serves from the root")
        return servers

    @model_validator(mode="after")
    def _mail_needs_both(self) -> Self:
        if bool(self.smtp_url) != bool(self.email_domains):
            raise ValueError("smtp_url and email_domains go together; set both")
        return self

    @property
    def is_on(self) -> bool:
        return bool(self.smtp_url or self.services or self.servers)
