"""docs/python-client.md, from the client's signatures and docstrings."""

import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from devpod_spawner import Client
from devpod_spawner.client import DevPodError, NotSignedIn, Unreachable, models
from devpod_spawner.client.api.admin import Admin, Board
from manual.reference.markdown import blocks, prose, table


def parts() -> dict[str, object]:
    errors = (DevPodError, NotSignedIn, Unreachable)
    return {
        "client": _methods(Client, "client"),
        "admin": _methods(Admin, "client.admin"),
        "board": ", ".join(f"`{name}`" for name, _ in public_members(Board)),
        "models": ", ".join(f"`{each.name}`" for each in pkgutil.iter_modules(models.__path__)),
        "errors": table(("Class", "When"), ((f"`{each.__name__}`", _text(each)) for each in errors)),
    }


def public_members(kind: type) -> Iterator[tuple[str, Any]]:
    """Yield the methods and properties, with those of one feature together."""
    seen = set()
    for base in kind.__mro__:
        for name in vars(base):
            if not name.startswith("_") and name not in seen:
                seen.add(name)
                yield name, getattr(kind, name)


def _methods(kind: type, called: str) -> str:
    return blocks(
        *(
            blocks(f"### {called}.{name}", _signature(member), _text(member))
            for name, member in public_members(kind)
        )
    )


def _text(member: object) -> str:
    return prose(inspect.getdoc(member) or "")


def _signature(member: Any) -> str:
    """Return the signature as the source spells it, since `inspect` would expand every alias."""
    if isinstance(member, property):
        return ""
    source = textwrap.dedent(inspect.getsource(member))
    head = source.partition("def ")[2].partition(':\n    """')[0]
    return "```python\n" + re.sub(r"\b(self|cls)\b,?\s*", "", head, count=1) + "\n```"
