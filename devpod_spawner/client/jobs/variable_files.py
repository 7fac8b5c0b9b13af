"""A job's variables as users give them: `NAME=value`, a bare `NAME` to pass on, and files of such lines."""

import os
import re
from collections.abc import Iterable
from typing import Any

from ..errors import DevPodError, cause_of
from ..text import decode

MAX_FILE_BYTES = 1024 * 1024
_ENTRY = re.compile(
    r"""[ \t]*(?:(?:export[ \t]+)?(?P<name>[A-Za-z_]\w*)(?:[ \t]*=(?:
        [ \t]*"(?P<double>(?:[^"\\]|\\[\s\S])*)" | [ \t]*'(?P<single>[^']*)' | (?![ \t]*["'])(?P<bare>.*)
    ))?)?[ \t]*(?:\#.*)?(?:\n|\Z)""",
    re.VERBOSE | re.ASCII,
)
_ESCAPES = {"n": "\n", "t": "\t", '"': '"', "\\": "\\"}


def with_variables(options: dict[str, Any]) -> dict[str, Any]:
    """The options with `env` as a mapping, laid over what is in the files that `env_file` names."""
    options = dict(options)
    files, given = options.pop("env_file", None) or [], options.pop("env", None) or {}
    variables: dict[str, Any] = {}
    for file in [files] if isinstance(files, (str, os.PathLike)) else files:
        variables |= read_file(os.fspath(file))
    variables |= (
        given if hasattr(given, "keys") else _from_words([given] if isinstance(given, str) else given)
    )
    return options | {"env": variables} if variables else options


def _from_words(words: Iterable[str]) -> dict[str, str]:
    settings = (word.partition("=") for word in words)
    return {name: value if equals else _own_value(name, "env") for name, equals, value in settings}


def _own_value(name: str, where: str) -> str:
    if name not in os.environ:
        message = f"{where}: {name} is not set here. Give a value, as in {name}=VALUE."
        raise DevPodError(message, "bad_usage", "env")
    return os.environ[name]


def read_file(path: str) -> dict[str, str]:
    """Read a dotenv file. No error quotes a line, which may hold a secret."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise DevPodError(f"{path} is larger than the 1 MiB that it may be.", "bad_usage", "env_file")
        text = decode(content)
    except OSError as error:
        raise DevPodError(f"Cannot read {path}: {cause_of(error)}.", "bad_usage", "env_file") from error
    except UnicodeError:
        raise DevPodError(f"{path} is not UTF-8. Save it as that.", "bad_usage", "env_file") from None
    variables, position, line = {}, 0, 1
    while position < len(text):
        if not (entry := _ENTRY.match(text, position)):
            message = (
                f"{path}, line {line}: Write NAME=value, and close any quote that the value begins with."
            )
            raise DevPodError(message, "bad_usage", "env_file")
        if name := entry["name"]:
            value = _value(entry)
            variables[name] = _own_value(name, f"{path}, line {line}") if value is None else value
        position, line = entry.end(), line + entry[0].count("\n")
    return variables


def _value(entry: re.Match[str]) -> str | None:
    if entry["double"] is not None:
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), entry["double"])
    if entry["bare"] is not None:
        return re.split(r"[ \t]#", entry["bare"])[0].strip()
    return entry["single"]
