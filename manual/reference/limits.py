"""docs/limits.md, from the constants that its template names."""

import re
from pathlib import Path
from pkgutil import resolve_name

from devpod_spawner.client.formats import size

_IS_A_SIZE = "BYTES|SIZE|LARGEST|HELD"


def parts() -> dict[str, object]:
    names = re.findall(r"<!-- (\S+) -->", Path(__file__).with_suffix(".md").read_text(encoding="utf-8"))
    values = {name: resolve_name(f"devpod_spawner.{name}") for name in names}
    return {
        name: size(value) if re.search(_IS_A_SIZE, name) else f"{value:,}" for name, value in values.items()
    }
