"""Requests and responses, apart from the server that carries them."""

import base64
import json
from dataclasses import dataclass, field
from email.message import Message
from typing import Any, Self
from urllib.parse import parse_qsl


@dataclass(frozen=True)
class Request:
    """An HTTP request to the stand-in."""

    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    @property
    def fields(self) -> dict[str, Any]:
        """The parameters, which GitHub takes from the query, a form or JSON alike."""
        if self.headers.get_content_type() == "application/json" and self.body.startswith(b"{"):
            return {**self.query, **json.loads(self.body)}
        return {**self.query, **dict(parse_qsl(self.body.decode()))}

    def credentials(self, *schemes: str) -> str | None:
        scheme, _, value = self.headers.get("Authorization", "").partition(" ")
        return value if scheme.lower() in schemes else None

    @property
    def basic_credentials(self) -> tuple[str, str] | None:
        if (encoded := self.credentials("basic")) is None:
            return None
        name, _, password = base64.b64decode(encoded).decode().partition(":")
        return name, password


@dataclass(frozen=True)
class Response:
    """An HTTP response from the stand-in."""

    status: int
    body: str = ""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def json(cls, value: object, status: int = 200, headers: dict[str, str] | None = None) -> Self:
        return cls(status, json.dumps(value), {"Content-Type": "application/json", **(headers or {})})


class Refusal(Exception):
    """Ends a request early, with an error response."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.response = Response.json({"message": message}, status, headers)
