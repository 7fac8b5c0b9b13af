"""Checking the hub's tickets, each of which opens one pod, for one use, until it expires."""

import base64
import json
import os
from http import HTTPStatus
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from devpod_spawner.agent.common.handover import FINGERPRINT
from devpod_spawner.agent.common.report import CannotStart

MOST_KEYS = 100


class Refusal(Exception):
    """A request that is answered with an HTTP error status and a sentence for the user."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Ticket(NamedTuple):
    """What a valid ticket grants: the SSH keys that may log in, or the one job that it is for."""

    fingerprints: list[str]
    job: str | None


class TicketChecker:
    """Verifies tickets with the hub's public key, for this pod."""

    def __init__(self, public_key: str, pod_uid: str) -> None:
        self._key = Ed25519PublicKey.from_public_bytes(base64.b64decode(public_key))
        self._pod_uid = pod_uid

    @classmethod
    def of_this_pod(cls) -> "TicketChecker":
        try:
            return cls(os.environ["DEVPOD_TICKET_KEY"], os.environ["DEVPOD_POD_UID"])
        except (KeyError, ValueError) as error:
            raise CannotStart(f"DEVPOD_TICKET_KEY or DEVPOD_POD_UID is missing or wrong: {error}.") from error

    def check(self, ticket: str, use: str, now: float) -> Ticket:
        if not ticket:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "No ticket was sent. Connect with devpodctl.")
        body, _, signature = ticket.partition(".")
        try:
            self._key.verify(_decode(signature), body.encode("ascii"))
            claims = json.loads(_decode(body))
        except (InvalidSignature, ValueError):
            raise Refusal(HTTPStatus.UNAUTHORIZED, "The ticket was not signed by this pod's hub.") from None
        match claims:
            case {"v": 1, "pod": str(pod), "exp": int(expiry) | float(expiry), "keys": list(keys)}:
                if pod != self._pod_uid:
                    raise Refusal(HTTPStatus.FORBIDDEN, "The ticket is for another pod.")
                if not now <= expiry:
                    raise Refusal(
                        HTTPStatus.UNAUTHORIZED,
                        "The ticket has expired. If a new one fails too, the cluster's clocks disagree.",
                    )
                if claims.get("use", "ssh") != use:
                    raise Refusal(HTTPStatus.FORBIDDEN, f"The ticket is not for {use}.")
                fingerprints = [key for key in keys if FINGERPRINT.fullmatch(str(key))]
                return Ticket(fingerprints[:MOST_KEYS], claims.get("job"))
        raise Refusal(HTTPStatus.UNAUTHORIZED, "This pod does not know the ticket's format. Restart the pod.")


def _decode(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
