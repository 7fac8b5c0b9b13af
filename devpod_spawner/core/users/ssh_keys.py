"""Public keys as people paste them, and the tickets that list them."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from devpod_spawner.core.errors import Refusal

# Their fingerprints must fit in one HTTP header.
MOST_KEYS = 100

_TYPES = (
    "ssh-ed25519",
    "ssh-rsa",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
    "sk-ssh-ed25519@openssh.com",
    "sk-ecdsa-sha2-nistp256@openssh.com",
)
_EXAMPLE = "Paste the one line of a .pub file, which starts with a type such as ssh-ed25519."


@dataclass(frozen=True)
class PublicKey:
    """An SSH public key that has been checked."""

    type: str
    blob: bytes
    comment: str = ""

    @property
    def text(self) -> str:
        """The key as one line, rebuilt from its parts so that nothing pasted along with it survives."""
        return f"{self.type} {base64.b64encode(self.blob).decode()}"

    @property
    def fingerprint(self) -> str:
        return "SHA256:" + base64.b64encode(hashlib.sha256(self.blob).digest()).decode().rstrip("=")

    @property
    def id(self) -> str:
        return hashlib.sha256(self.blob).hexdigest()[:16]


def parse_public_key(text: str) -> PublicKey:
    if re.search(r"PRIVATE KEY|PuTTY-User-Key-File", text):
        raise Refusal(
            "private_key",
            "That is a private key, which must never leave your machine. It was not stored; replace it with "
            "a new one all the same. Add the matching .pub file instead.",
        )
    if "BEGIN SSH2 PUBLIC KEY" in text or "BEGIN PUBLIC KEY" in text:
        raise Refusal(
            "bad_key", "That key is not in OpenSSH's format. Convert it with ssh-keygen -i -f FILE."
        )
    lines = text.removeprefix("\ufeff").strip().splitlines()
    if len(lines) != 1:
        raise Refusal("bad_key", f"That is {len(lines)} lines, not one. {_EXAMPLE}")
    kind, encoded, comment = [*lines[0].split(maxsplit=2), "", ""][:3]
    if kind not in _TYPES:
        problem = (
            "Options before a key are" if any(t in lines[0].split() for t in _TYPES) else "That key type is"
        )
        raise Refusal("bad_key", f"{problem} not accepted. {_EXAMPLE}")
    comment = "".join(filter(str.isprintable, comment))[:200]
    try:
        key = PublicKey(kind, base64.b64decode(encoded, validate=True), comment)
        loaded = load_ssh_public_key(key.text.encode())
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        raise Refusal("bad_key", f"The key is damaged or cut short. {_EXAMPLE}") from None
    if isinstance(loaded, RSAPublicKey) and loaded.key_size < 2048:
        raise Refusal(
            "bad_key", "An RSA key needs 2048 bits or more. Make a new one with ssh-keygen -t ed25519."
        )
    return key


def sign_ticket(
    signer: Ed25519PrivateKey, pod_uid: str, fingerprints: Iterable[str], expires_at: datetime, **limits: str
) -> str:
    """Sign a ticket that lets these keys into a pod. `limits` may hold it to another `use` than SSH, or one `job`."""
    keys = list(fingerprints)[:MOST_KEYS]
    claims = {"v": 1, "pod": pod_uid, "exp": int(expires_at.timestamp()), "keys": keys, **limits}
    body = _unpadded(json.dumps(claims, separators=(",", ":")).encode())
    return f"{body}.{_unpadded(signer.sign(body.encode()))}"


def _unpadded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
