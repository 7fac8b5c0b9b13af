"""Reading a user's command. Nothing here changes a word of it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from devpod_spawner.core.errors import Refusal, quoted

Kind = Literal["script", "module", "executable"]
_PYTHONS = ("python", "python3")
_ANY_PYTHON = re.compile(r"(.*/)?python[0-9.]*")


@dataclass(frozen=True)
class Program:
    """A user's command, split into the program, its arguments and the options before it."""

    kind: Kind
    words: Sequence[str]
    """Its name, then its arguments."""
    options: Sequence[str] = ()
    """What the user typed before it, for the tool that starts it."""


def bad_command(message: str) -> Refusal:
    return Refusal("bad_command", message)


def without_prefix(command: Sequence[str], *prefixes: Sequence[str]) -> list[str]:
    """The command less the first of these prefixes, since users paste commands with the tool's own name."""
    typed = next((prefix for prefix in prefixes if list(command[: len(prefix)]) == list(prefix)), ())
    return list(command[len(typed) :])


def python_module(name: str) -> list[tuple[str, ...]]:
    return [(python, "-m", name) for python in _PYTHONS]


def read_program(command: Sequence[str]) -> Program:
    """Understand `train.py`, `python train.py`, `-m module` or any executable, after any options."""
    start = 0
    if not command or is_option(command[0]):
        start = next((index for index, word in enumerate(command) if _begins_program(word)), len(command))
    options, words = command[:start], without_prefix(command[start:], ["--"])
    # Any other interpreter, or one with options of its own, runs as the executable that it is.
    bare_python = len(words) > 1 and words[0] in _PYTHONS and not is_option(words[1])
    words = words[1:] if bare_python else words
    kind: Kind = "executable"
    if words[:1] in (["-m"], ["--module"]):
        kind, words = "module", words[1:]
    elif bare_python or (words and words[0].endswith(".py")):
        kind = "script"
    if not words or not words[0] or words[0].startswith("-"):
        raise bad_command(
            "The command names no program. Give a script (train.py), a module (-m train) or an "
            "executable; after options of the launcher's own, put -- before an executable."
        )
    return Program(kind, words, options)


def is_option(word: str) -> bool:
    return word.startswith("-") and word != "-m"


def given(words: Sequence[str], *flags: str) -> str | None:
    """The flag's last value, which is empty for a switch at the end, or None if it is not there."""
    wanted, value = set(map(_spelling, flags)), None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, attached = word.partition("=")
        if _spelling(name) in wanted:
            value = attached if equals else following
    return value


def has(words: Sequence[str], *flags: str) -> bool:
    return given(words, *flags) is not None


def refuse_layout_flags(words: Sequence[str], flags: Iterable[str]) -> None:
    """Refuse flags that set the job's shape a second time, which would leave ranks waiting for one another."""
    for flag in flags:
        if has(words, flag):
            raise bad_command(
                f"Leave {quoted(flag)} out of the command: the job's nodes, nproc_per_node and "
                "master_port decide it. To set it yourself, use the plain launcher."
            )


def _begins_program(word: str) -> bool:
    if word.startswith("-"):
        return word in ("--", "-m", "--module")
    return word.endswith(".py") or bool(_ANY_PYTHON.fullmatch(word))


def _spelling(flag: str) -> str:
    return flag.replace("_", "-")
