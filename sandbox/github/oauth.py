"""GitHub's web application flow: a sign-in page, a code, a token."""

import base64
import hashlib
import re
import secrets
import time
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from .defaults import ORGANIZATION
from .messages import Refusal, Request, Response
from .state import Grant, State

_CODE_SECONDS = 600
_PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sign in to the stand-in GitHub</title>
<style>
  :root {{ color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }}
  main {{ max-width: 23rem; margin: 15vh auto; padding: 0 1rem }}
  h1 {{ font-size: 1.4rem }}
  input, button {{ box-sizing: border-box; width: 100%; margin: .3rem 0; padding: .5rem; font: inherit }}
  button {{ border: 0; border-radius: .3rem; background: #1f7a37; color: white; cursor: pointer }}
</style>
<main>
  <h1>Sign in to the stand-in GitHub</h1>
  <p>This is not GitHub. In this sandbox, GitHub and the GPUs are simulated, and there are no passwords.</p>
  <form method="post">
    <label for="login">User name</label>
    <input id="login" name="login" required autofocus autocomplete="off" autocapitalize="none">
    <button id="sign-in">Sign in</button>
  </form>
  <p>Any name is a member of <b>{ORGANIZATION}</b>. <b>admin</b> is an administrator,
  and <b>outsider</b> is not a member.</p>
</main>
</html>
"""


@dataclass(frozen=True)
class _Code:
    grant: Grant
    redirect_uri: str
    challenge: str | None
    expires: float


class OAuth:
    """The endpoints that sign a user in and give out tokens."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._codes: dict[str, _Code] = {}

    def authorize(self, request: Request) -> Response:
        if request.query.get("client_id") != self._state.client[0]:
            raise Refusal(404, "No OAuth app has this client_id.")
        callback = urlsplit(request.query.get("redirect_uri", ""))
        if callback.scheme not in ("http", "https"):
            raise Refusal(400, "redirect_uri must be an http or https URL.")
        if request.method == "GET":
            return Response(200, _PAGE, {"Content-Type": "text/html; charset=utf-8"})
        account = self._state.ensure(request.fields.get("login", "").strip())
        code = secrets.token_hex(10)
        self._codes[code] = _Code(
            Grant(account.id, re.findall(r"[^ ,]+", request.query.get("scope", ""))),
            request.query["redirect_uri"],
            request.query.get("code_challenge"),
            time.time() + _CODE_SECONDS,
        )
        answer = urlencode({"code": code, "state": request.query.get("state", "")})
        query = "&".join(filter(None, (callback.query, answer)))
        return Response(302, headers={"Location": callback._replace(query=query).geturl()})

    def access_token(self, request: Request) -> Response:
        """Trade a code for a token. As on GitHub, a refusal is a 200 too, and JSON must be asked for."""
        answer = self._exchange(request)
        if "application/json" in request.headers.get("Accept", ""):
            return Response.json(answer)
        return Response(200, urlencode(answer), {"Content-Type": "application/x-www-form-urlencoded"})

    def _exchange(self, request: Request) -> dict[str, str]:
        fields = request.fields
        client = request.basic_credentials or (fields.get("client_id"), fields.get("client_secret"))
        if client != self._state.client:
            return _error("incorrect_client_credentials", "The client_id or client_secret is wrong.")
        code = self._codes.pop(fields.get("code", ""), None)
        if code is None or code.expires < time.time():
            return _error("bad_verification_code", "The code is wrong, used or expired.")
        if fields.get("redirect_uri", code.redirect_uri) != code.redirect_uri:
            return _error("redirect_uri_mismatch", "The redirect_uri is not the one that got the code.")
        if code.challenge and code.challenge != _challenge(fields.get("code_verifier", "")):
            return _error("bad_verification_code", "The code_verifier does not fit the code_challenge.")
        token = f"stand_in_{secrets.token_hex(16)}"
        self._state.tokens[token] = code.grant
        return {"access_token": token, "scope": ",".join(code.grant.scopes), "token_type": "bearer"}


def _error(name: str, description: str) -> dict[str, str]:
    return {"error": name, "error_description": description}


def _challenge(verifier: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
