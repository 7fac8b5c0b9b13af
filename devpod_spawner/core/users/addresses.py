"""Which addresses the hub may send a user's notices to, and the Apprise URL of each.

Apprise's own URLs are never taken from users: their options can name another host, turn redirects on and read
local files. An address must match one of these patterns whole, and none leaves room for such an option.
"""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from devpod_spawner.core.api.results.notify import NotifyService
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.settings.notify import NotifySettings, PublicService, ServerKind

EMAIL = "email"
_WORD = r"[\w-]+"
# No % or !, by which a mail server could be asked to pass it on to another domain.
_EMAIL = r"(?:mailto:)?(\w[\w+'-]*(?:\.[\w+'-]+)*)@([A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+)"


class _Form(NamedTuple):
    title: str
    example: str
    pattern: str


def _query(*keys: str) -> str:
    pair = rf"(?:{'|'.join(keys)})=(?:[\w./=-]|%2[Ff]|%3[Dd])+"
    return rf"\?{pair}(?:&{pair})*"


_PUBLIC: dict[PublicService, _Form] = {
    "slack": _Form(
        "Slack",
        "https://hooks.slack.com/services/…",
        r"https://hooks\.slack\.com/services(?:/[A-Za-z0-9]+){3}",
    ),
    "teams": _Form(
        "Microsoft Teams",
        "https://….powerplatform.com/…/triggers/manual/paths/invoke?…",
        r"https://(?:[a-z0-9-]+\.)+(?:logic\.azure|api\.powerplatform)\.com(?::443)?"
        rf"(?:/powerautomate/automations/direct(?:/cu/\d+)?)?/workflows/{_WORD}/triggers/manual/paths/invoke/?"
        + _query("api-version", "sp", "sv", "sig"),
    ),
    "discord": _Form(
        "Discord",
        "https://discord.com/api/webhooks/…",
        rf"https://discord(?:app)?\.com/api/webhooks/\d+/{_WORD}",
    ),
    "google_chat": _Form(
        "Google Chat",
        "https://chat.googleapis.com/v1/spaces/…",
        rf"https://chat\.googleapis\.com/v1/spaces/{_WORD}/messages" + _query("key", "token"),
    ),
    "telegram": _Form("Telegram", "tgram://BOT_TOKEN/CHAT_ID", rf"tgram://\d+:{_WORD}/-?\d+"),
    "ntfy": _Form("ntfy", "https://ntfy.sh/TOPIC", rf"https://ntfy\.sh/{_WORD}"),
}
# An example and a pattern here are of what follows the operator's prefix.
_OWN: dict[ServerKind, _Form] = {
    "mattermost": _Form("Mattermost", "…", _WORD),
    "ntfy": _Form("ntfy", "TOPIC", _WORD),
    "json": _Form("Webhook", "…", rf"(?:{_WORD}(?:/{_WORD})*)?"),
}


@dataclass(frozen=True)
class Address:
    """An address that the operator allows."""

    service: str
    shown: str
    """What may be shown of it."""
    server: str
    """The same for all addresses that one server's trouble holds up."""
    text: str = field(repr=False)
    apprise_url: str = field(repr=False)


def services_on_offer(settings: NotifySettings) -> list[NotifyService]:
    forms = [(EMAIL, "E-mail", f"NAME@{domain.replace('*', '…')}") for domain in settings.email_domains]
    forms += [(name, _PUBLIC[name].title, _PUBLIC[name].example) for name in settings.services]
    forms += [
        (kind, _OWN[kind].title, start + _OWN[kind].example) for start, kind in settings.servers.items()
    ]
    return [NotifyService(service=name, title=title, example=example) for name, title, example in forms]


def read_address(typed: str, settings: NotifySettings) -> Address:
    """Check an address against the operator's list. A refusal never repeats it, as it may be a secret."""
    text = typed.strip().removeprefix("<").removesuffix(">").removesuffix("/")
    if found := _email(text, settings) or _public(text, settings) or _own(text, settings):
        return found
    if not settings.is_on:
        raise Refusal(
            "address_not_allowed",
            "This hub sends no notices out. Ask its operator to set DevPod.notify, as docs/notices.md describes.",
            "address",
        )
    offers = "; ".join(f"{each.title}, as {each.example}" for each in services_on_offer(settings))
    raise Refusal(
        "address_not_allowed",
        f"This hub may not send to that address. Give one of these, with nothing added: {offers}",
        "address",
    )


def _email(text: str, settings: NotifySettings) -> Address | None:
    if not (parts := re.fullmatch(_EMAIL, text, re.ASCII)):
        return None
    domain = parts[2].lower()
    if not any(fnmatchcase(domain, allowed) for allowed in settings.email_domains):
        return None
    address = f"{parts[1]}@{domain}"
    return Address(EMAIL, address, EMAIL, address, f"{settings.smtp_url}&to={quote(address, safe='')}")


def _public(text: str, settings: NotifySettings) -> Address | None:
    for name in settings.services:
        if re.fullmatch(_PUBLIC[name].pattern, text, re.ASCII):
            host = "api.telegram.org" if name == "telegram" else urlsplit(text).hostname or ""
            return Address(name, host, name, text, text)
    return None


def _own(text: str, settings: NotifySettings) -> Address | None:
    for prefix, kind in settings.servers.items():
        rest = text[len(prefix) :]
        if f"{text}/".startswith(prefix) and re.fullmatch(_OWN[kind].pattern, rest, re.ASCII):
            server = urlsplit(prefix)
            where = f"{'s' * (server.scheme == 'https')}://{server.netloc}"
            url = {
                "mattermost": f"mmost{where}{server.path.removesuffix('hooks/')}{rest}",
                "ntfy": f"ntfy{where}/{rest}?mode=private",
                "json": f"json{where}{server.path}{rest}",
            }[kind]
            return Address(kind, server.netloc, prefix, text, url)
    return None
