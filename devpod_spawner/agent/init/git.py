"""git's defaults in a pod: who commits, and a token for GitHub. The user's and the image's own settings win."""

import re
import shutil
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file

# With no such secret it says nothing, and git asks as usual.
_TOKEN_HELPER = (
    '!f() { token=${GH_TOKEN:-$GITHUB_TOKEN}; [ "$1" != get ] || [ -z "$token" ] || '
    r'printf "username=x-access-token\npassword=%s\n" "$token"; }; f'
)


def set_up_git(environment: dict[str, str]) -> None:
    """Put our file in place of git's system-wide one, which it includes. GIT_AUTHOR_NAME would outrank ~/.gitconfig."""
    name, email = environment.pop("DEVPOD_GIT_NAME", ""), environment.pop("DEVPOD_GIT_EMAIL", "")
    lines = ['[credential "https://github.com"]', f"helper = {_quoted(_TOKEN_HELPER)}"]
    if name and email:
        lines += ["[user]", f"name = {_quoted(name)}", f"email = {_quoted(email)}"]
    program = Path(shutil.which("git", path=environment["PATH"]) or "/usr/bin/git")
    usual = ["/etc/gitconfig", str(program.parent.with_name("etc") / "gitconfig")]  # the second is conda's
    replaced = [own] if (own := environment.get("GIT_CONFIG_SYSTEM")) else dict.fromkeys(usual)
    lines += ["[include]", *(f"path = {_quoted(file)}" for file in replaced)]
    replace_file(paths.RUN / "gitconfig", "\n".join(lines) + "\n", 0o644)
    environment["GIT_CONFIG_SYSTEM"] = str(paths.RUN / "gitconfig")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\x00-\x1f]", " ", text)) + '"'
