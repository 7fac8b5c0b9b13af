"""SSH keys on this machine: finding, reading and making them."""

import base64
import hashlib
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import DevPodError
from ..files import config_dir, make_private_dir, ssh_dir, write_if_changed
from ..programs import capture

MAX_KEY_BYTES = 16 * 1024
_PUBLIC_KEY = re.compile(r"^\s*((?:ssh|ecdsa|sk)-\S+)\s+(AAAA[A-Za-z0-9+/=]+)", re.MULTILINE)
_PRIVATE_KEY = re.compile(r"-----BEGIN OPENSSH PRIVATE KEY-----([^-]*)-----END")
_PRIVATE_MAGIC = b"openssh-key-v1\0"


def is_private(text: str) -> bool:
    return "PRIVATE KEY--" in text or "PRIVATE KEY --" in text or "PuTTY-User-Key-File" in text


def find_identities(registered: list[str]) -> list[str]:
    """Files for `IdentityFile` that stand for these public keys: private ones, or else the agent's."""
    wanted = {key.split()[1] for key in registered}
    found = {blob: str(path) for path, blob in _private_keys() if blob in wanted}
    if found or not wanted:
        return list(found.values())
    # Given a public key, ssh asks the agent for that one key alone.
    for kind, blob in _agent_keys():
        if blob in wanted:
            found[blob] = os.path.join(
                config_dir(), f"agent_{hashlib.sha256(blob.encode()).hexdigest()[:12]}.pub"
            )
            write_if_changed(found[blob], f"{kind} {blob}\n")
    return list(found.values())


def make_key(folder: str | None = None) -> tuple[str, str]:
    """Make a key under a new name, so that none is replaced or comes back. Returns its file and its public half."""
    folder = folder or config_dir()
    path = os.path.join(folder, f"id_ed25519_{os.urandom(4).hex()}")
    make_private_dir(folder)
    done = capture("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "devpodctl", "-f", path)
    if done.returncode:
        raise DevPodError(f"ssh-keygen could not make a key: {done.stderr.strip()}", "local_file")
    return path, Path(f"{path}.pub").read_text().strip()


def discard_key(path: str) -> None:
    for file in (path, f"{path}.pub"):
        Path(file).unlink(missing_ok=True)


def _private_keys() -> Iterator[tuple[Path, str]]:
    for folder in (config_dir(), ssh_dir()):
        with suppress(OSError):
            for path in sorted(Path(folder).iterdir()):
                text = _read_small(path)
                if is_private(text) and (blob := _public_half(text) or _public_file_beside(path)):
                    yield path, blob


def _read_small(path: Path) -> str:
    """The text of a file that is small enough to be a key, or else nothing."""
    with suppress(OSError, UnicodeDecodeError):
        if path.is_file() and path.stat().st_size <= MAX_KEY_BYTES:
            return path.read_text(encoding="utf-8-sig")
    return ""


def _public_half(private_key: str) -> str | None:
    """The public key inside a private key's file."""
    # OpenSSH's format keeps it unencrypted, after the cipher, the KDF, its options and a count.
    match = _PRIVATE_KEY.search(private_key)
    try:
        rest = base64.b64decode(match[1]) if match else b""
    except ValueError:
        return None
    if not rest.startswith(_PRIVATE_MAGIC):
        return None
    rest = rest[len(_PRIVATE_MAGIC) :]
    for _field in range(3):
        rest = rest[4 + int.from_bytes(rest[:4], "big") :]
    return base64.b64encode(rest[8 : 8 + int.from_bytes(rest[4:8], "big")]).decode()


def _public_file_beside(path: Path) -> str | None:
    match = _PUBLIC_KEY.search(_read_small(Path(f"{path}.pub")))
    return match[2] if match else None


def _agent_keys() -> list[tuple[str, str]]:
    try:
        return _PUBLIC_KEY.findall(capture("ssh-add", "-L", timeout=10).stdout)
    except (DevPodError, subprocess.TimeoutExpired):
        return []
