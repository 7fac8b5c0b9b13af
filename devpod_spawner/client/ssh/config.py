"""The text of our ssh config, for any platform. No I/O."""

import re
from dataclasses import dataclass

from ..errors import DevPodError

_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_HOST_KEY = re.compile(r"[a-z0-9@.-]+ [A-Za-z0-9+/]+=*")
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z0-9_@:,./+-]+")


@dataclass(frozen=True)
class Access:
    """The user name and host key of a user's pods. They are checked, since they go into files that ssh obeys."""

    user: str
    host_key: str
    host_key_alias: str

    def __post_init__(self) -> None:
        words_are_plain = _WORD.fullmatch(self.user) and _WORD.fullmatch(self.host_key_alias)
        if not (words_are_plain and _HOST_KEY.fullmatch(self.host_key)):
            raise DevPodError("The hub's SSH details are not fit for an ssh config.", "bad_answer")

    def known_hosts(self) -> str:
        return f"{self.host_key_alias} {self.host_key}\n"


def render(
    access: Access, proxy: list[str], known_hosts: str, identities: list[str], *, windows: bool
) -> str:
    command = " ".join(_windows_word(word) if windows else _shell_word(word) for word in proxy)
    settings = [
        f"User {access.user}",
        f"ProxyCommand {_literal(command)} '%h'",
        f"HostKeyAlias {access.host_key_alias}",
        f"UserKnownHostsFile {_path(known_hosts, windows)}",
        "StrictHostKeyChecking yes",
        "UpdateHostKeys no",
        "CheckHostIP no",
        # An agent full of other keys would use up the server's attempts.
        "IdentitiesOnly yes",
        *(f"IdentityFile {_path(identity, windows)}" for identity in identities),
        "PubkeyAuthentication yes",
        "PreferredAuthentications publickey",
        # The default cipher is several times slower on processors with AES instructions.
        "Ciphers aes128-gcm@openssh.com,chacha20-poly1305@openssh.com,aes128-ctr",
        "ServerAliveInterval 20",
        "ServerAliveCountMax 6",
    ]
    return (
        "# Written by devpodctl, which replaces this file. Put your own settings in ~/.ssh/config.\n"
        # Names with a dot are someone else's. A quote would let a host name out of '%h', into the shell.
        'Host devpod devpod-* !*.* "!*\'*"\n' + "".join(f"    {setting}\n" for setting in settings)
    )


def _literal(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise _unusable(text)
    return text.replace("%", "%%")


def _path(path: str, windows: bool) -> str:
    if "${" in path:  # ssh would expand it, and has no escape for it
        raise _unusable(path)
    escaped = path.replace("\\", "/") if windows else re.sub(r'["\\]', r"\\\g<0>", path)
    return f'"{_literal(escaped)}"'


def _shell_word(word: str) -> str:
    """Quote a word so that sh, fish and ssh's own check for balanced quotes all agree."""
    if _NEEDS_NO_QUOTES.fullmatch(word):
        return word
    return "'" + re.sub(r"['\\]", r"'\\\g<0>'", word) + "'"


def _windows_word(word: str) -> str:
    """Quote a word with double quotes and `/`, which both CreateProcess and Git Bash's sh take."""
    word = word.replace("\\", "/")
    if re.search(r'["`]|\$[^/]', word):
        raise _unusable(word)
    return word if _NEEDS_NO_QUOTES.fullmatch(word) else f'"{word}"'


def _unusable(path: str) -> DevPodError:
    return DevPodError(
        f"An ssh config cannot name {path!r}. Move it, or set DEVPOD_CONFIG_DIR, to a plainer path.",
        "bad_path",
    )
