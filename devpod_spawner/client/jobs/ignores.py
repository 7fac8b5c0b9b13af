"""Which files .gitignore and .devpodignore leave out, by git's rules."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..files import read_if_present
from ..text import read_utf8
from . import git

# pathspec also matches all that is below a matching folder, where git judges each entry by itself.
# Ending both the pattern and the path with a name that no file can have pins the match to that entry.
_END = "/\0"


class _Rule(NamedTuple):
    pattern: str
    regex: str
    is_for_names: bool
    """It has no slash, so it applies at any depth."""
    ignores: bool
    only_folders: bool


class _Rules:
    """One file's rules. They are joined into few expressions, since a usual .gitignore has over a hundred."""

    def __init__(self, folder: Path, rules: list[_Rule]) -> None:
        self.folder, self.rules = folder.as_posix().rstrip("/"), rules
        self._joined: dict[tuple[bool, bool], tuple[re.Pattern[str], list[int]]] = {}

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        by_name = self._last_match(path[path.rfind("/") + 1 :], True, is_folder)
        last = max(by_name, self._last_match(path[len(self.folder) + 1 :], False, is_folder))
        return self.rules[last].ignores if last >= 0 else None

    def _last_match(self, text: str, is_name: bool, is_folder: bool) -> int:
        if (is_name, is_folder) not in self._joined:
            places = [
                place
                for place, rule in reversed(list(enumerate(self.rules)))
                if rule.is_for_names == is_name and (is_folder or not rule.only_folders)
            ]
            joined = "|".join(f"{self.rules[place].regex}()" for place in places) or "(?!)"
            self._joined[is_name, is_folder] = re.compile(joined, re.DOTALL), places
        expression, places = self._joined[is_name, is_folder]
        return (
            places[match.lastindex - 1]
            if (match := expression.match(text + _END)) and match.lastindex
            else -1
        )


@dataclass(frozen=True)
class Ignores:
    """The rules in force in one folder. In each kind of file, the last rule that matches decides."""

    git: tuple[_Rules, ...] = ()
    ours: tuple[_Rules, ...] = ()

    @classmethod
    def above(cls, folder: Path) -> Ignores:
        """The rules that reach a folder from the rest of its repository."""
        top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
        ignores = cls().in_repository(top)
        for part in folder.relative_to(top).parts:
            ignores = ignores.entering(top)
            top /= part
            by_us = ignores.by_us(top.as_posix(), is_folder=True)
            if by_us or (by_us is None and ignores.by_git(top.as_posix(), is_folder=True)):
                return cls()  # the user went in there to run it all the same
        return ignores

    def in_repository(self, top: Path) -> Ignores:
        """The rules at the top of a repository. Git's own stop at a submodule or any other inner one."""
        is_elsewhere = (top / ".git").is_file()  # as in a submodule or a worktree
        excludes = (
            git.output(top, "rev-parse", "--git-path", "info/exclude")
            if is_elsewhere
            else ".git/info/exclude"
        )
        return Ignores(_read(top / excludes, top), self.ours)

    def entering(self, folder: Path) -> Ignores:
        gits, ours = _read(folder / ".gitignore", folder), _read(folder / ".devpodignore", folder)
        return Ignores(self.git + gits, self.ours + ours)

    def by_git(self, path: str, *, is_folder: bool) -> bool:
        return bool(_verdict(self.git, path, is_folder))

    def by_us(self, path: str, *, is_folder: bool) -> bool | None:
        """Whether a .devpodignore leaves the path out, or None if none matches it."""
        return _verdict(self.ours, path, is_folder)

    def names_a_file_in(self, folder: str) -> bool:
        """Whether a line such as `!data/train.bin` brings back something from inside this folder."""
        return any(
            not (rule.ignores or rule.is_for_names) and (each.folder + rule.pattern).startswith(f"{folder}/")
            for each in self.ours
            for rule in each.rules
        )


def _verdict(files: tuple[_Rules, ...], path: str, is_folder: bool) -> bool | None:
    for rules in reversed(files):
        if (verdict := rules.verdict(path, is_folder)) is not None:
            return verdict
    return None


def _lines(file: Path) -> list[str]:
    content = (file.is_file() and read_if_present(str(file))) or b""
    # Git takes names as bytes. It would find no rule in UTF-16, and files would be sent that were meant to stay.
    text = read_utf8(content, str(file)) if b"\0" in content else os.fsdecode(content)
    return text.removeprefix("\ufeff").splitlines()


def _read(file: Path, folder: Path) -> tuple[_Rules, ...]:
    rules = []
    for line in _lines(file):
        line = re.sub(r"(?<!\\) +$", "", line)
        pattern = line.removeprefix("!").removesuffix("/")
        if not pattern or line.startswith("#"):
            continue
        is_for_names, pattern = "/" not in pattern, f"/{pattern.removeprefix('/')}"
        pattern += "/*" if pattern.endswith("/**") else ""
        with suppress(ValueError, re.error):  # git too passes over a line that is no pattern
            rules.append(_Rule(pattern, _regex(pattern), is_for_names, line[0] != "!", line.endswith("/")))
    return (_Rules(folder, rules),) if rules else ()


def _regex(pattern: str) -> str:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    regex = re.sub(
        r"(?<!\\)\(\?P<\w+>", "(?:", GitIgnoreSpecPattern.pattern_to_regex(pattern + _END)[0] or "(?!)"
    )
    if "[" in pattern and re.compile(regex).groups:  # a bad range must not spoil the other rules
        raise ValueError
    return regex
