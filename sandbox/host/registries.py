"""How this machine reaches its package registries, for installers that would not know otherwise."""

import ast
import re
import shutil

from sandbox.process import run

_PIP_KEYS = ("cert", "index-url", "proxy", "timeout", "trusted-host")


def pip_settings(python: str) -> dict[str, str]:
    lines = run(python, "-m", "pip", "config", "list", check=False).splitlines()
    listed = dict(line.split("=", 1) for line in lines if "=" in line)
    return {
        key: ast.literal_eval(listed[f"{section}.{key}"])
        for section in ("global", "install", ":env:")  # pip's order: the last one wins
        for key in _PIP_KEYS
        if f"{section}.{key}" in listed
    }


def apt_settings() -> str:
    if not shutil.which("apt-config"):
        return ""
    wanted = re.compile(r"Acquire::(https?::Proxy|Check-Valid-Until|Check-Date|Retries) ", re.IGNORECASE)
    return "".join(f"{line}\n" for line in run("apt-config", "dump").splitlines() if wanted.match(line))
