"""Acting as a user of a running demo: the real sign-in, an API token and an SSH key."""

import hashlib
import os
import re
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx

from sandbox.access import Access
from sandbox.errors import SandboxError
from sandbox.github.client import GitHub
from sandbox.process import run


@dataclass(frozen=True)
class Login:
    """A signed-in user's credentials."""

    name: str
    token: str
    key: Path
    env: dict[str, str]


def sign_in(hub_url: str, login: str) -> httpx.Client:
    """Go through the OAuth flow as a browser would. Return a client that has the hub's cookies."""
    browser = httpx.Client(base_url=f"{hub_url}/hub/", follow_redirects=True, trust_env=False, timeout=60)
    page = browser.get("oauth_login", params={"next": f"{browser.base_url.path}token"})
    if page.is_success:
        page = browser.post(page.url, data={"login": login})
    if not page.is_success:
        browser.close()
        raise SandboxError(f"The hub did not let {login} in: {page.status_code} {page.reason_phrase}.")
    browser.headers["X-XSRFToken"] = browser.cookies.get("_xsrf", path=browser.base_url.path) or ""
    return browser


def log_in(access: Access, login: str, config_dir: Path) -> Login:
    key = config_dir / "id_ed25519"
    if not key.exists():
        config_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "sandbox", "-f", key)
    try:
        GitHub(access.github_url).add_key(login, key.with_suffix(".pub").read_text().strip())
        name, token = _new_token(access.url, login)
    except ValueError as error:
        raise SandboxError(str(error)) from None
    except (OSError, httpx.HTTPError) as error:
        raise SandboxError(f"The demo does not answer ({error}). Start it with ./scripts/demo.") from None
    env = {
        "PATH": os.pathsep.join((str(Path(sys.executable).parent), str(access.path), os.environ["PATH"])),
        "DEVPOD_URL": access.url,
        "DEVPOD_TOKEN": token,
        "DEVPOD_CONFIG_DIR": str(config_dir),
        "KUBECONFIG": str(access.kubeconfig),
    }
    return Login(name, token, key, env)


def folder_name(login: str) -> str:
    """A short folder name that is safe for any login."""
    login = login.lower()
    if re.fullmatch(r"[a-z0-9-]{1,20}", login):
        return login
    return f"_{hashlib.sha256(login.encode(errors='replace')).hexdigest()[:16]}"


def _new_token(hub_url: str, login: str) -> tuple[str, str]:
    with closing(sign_in(hub_url, login)) as browser:
        name = browser.get("api/user").raise_for_status().json()["name"]
        answer = browser.post(f"api/users/{quote(name, safe='')}/tokens", json={"note": "sandbox"})
        return name, answer.raise_for_status().json()["token"]
