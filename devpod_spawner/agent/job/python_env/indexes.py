"""Passing pip's choice of an index on to uv, which reads neither pip's variables nor its files."""

import configparser
import contextlib
from collections.abc import Mapping

_UV_NAMES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
}


def pips_settings(environment: Mapping[str, str], *, has_own_index: bool) -> dict[str, str]:
    """uv's variables for what pip is set to do. With `has_own_index`, the project's choice stands."""
    home, files = environment["HOME"], configparser.RawConfigParser(strict=False)
    usual = [
        "/etc/xdg/pip/pip.conf",
        "/etc/pip.conf",
        f"{home}/.pip/pip.conf",
        f"{home}/.config/pip/pip.conf",
    ]
    with contextlib.suppress(configparser.Error, UnicodeError):
        files.read([*usual, environment.get("PIP_CONFIG_FILE", "")], encoding="utf-8-sig")
    stated = {
        name.replace("_", "-"): value
        for section in ("global", "install")
        if files.has_section(section)
        for name, value in files.items(section)
    }
    settings = {}
    for name, variable in _UV_NAMES.items():
        if value := environment.get(f"PIP_{name.upper().replace('-', '_')}") or stated.get(name):
            settings[variable] = " ".join(value.split())
    if has_own_index or "UV_DEFAULT_INDEX" in environment:
        settings.pop("UV_INDEX_URL", None)
    return settings
