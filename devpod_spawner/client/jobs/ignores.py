"""Which files .gitignore and .devpodignore leave out, by git's rules."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from ..files import read_if_present
from ..text import read_utf8
from . import git

# pathspec also matches all that is below a matching folder, where git judges each entry by itself.
# Ending both the pattern and the path with a name that no file can have pins the match to that entry.
_END = "/\0"


@dataclass(frozen=True)
class _Rule:
    folder: str
    pattern: str
    spec: GitIgnoreSpec
    ignores: bool
    only_folders: bool

    def matches(self, path: str, is_folder: bool) -> bool:
        return (is_folder or not self.only_folders) and self.spec.match_file(
            path[len(self.folder) + 1 :] + _END
        )


@dataclass(frozen=True)
class Ignores:
    """The rules in force in one folder. In each kind of file, the last rule that matches decides."""

    git: tuple[_Rule, ...] = ()
    ours: tuple[_Rule, ...] = ()

    @classmethod
    def above(cls, folder: Path) -> Ignores:
        """The rules that reach a folder from the rest of its repository."""
        top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
        ignores = cls().in_repository(top)
        for part in folder.relative_to(top).parts:
            ignores = ignores.entering(top)
            top /= part
            by_us = ignores.by_us(top, is_folder=True)
            if by_us or (by_us is None and ignores.by_git(top, is_folder=True)):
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

    def by_git(self, path: Path, *, is_folder: bool) -> bool:
        return bool(_verdict(self.git, path, is_folder))

    def by_us(self, path: Path, *, is_folder: bool) -> bool | None:
        """Whether a .devpodignore leaves the path out, or None if none matches it."""
        return _verdict(self.ours, path, is_folder)

    def names_a_file_in(self, folder: Path) -> bool:
        """Whether a line such as `!data/train.bin` brings back something from inside this folder."""
        inside = f"{folder.as_posix()}/"
        return any(not rule.ignores and (rule.folder + rule.pattern).startswith(inside) for rule in self.ours)


def _verdict(rules: tuple[_Rule, ...], path: Path, is_folder: bool) -> bool | None:
    name = path.as_posix()
    return next((rule.ignores for rule in reversed(rules) if rule.matches(name, is_folder)), None)


def _lines(file: Path) -> list[str]:
    content = (file.is_file() and read_if_present(str(file))) or b""
    # Git takes names as bytes. It would find no rule in UTF-16, and files would be sent that were meant to stay.
    text = read_utf8(content, str(file)) if b"\0" in content else os.fsdecode(content)
    return text.removeprefix("\ufeff").splitlines()


def _read(file: Path, folder: Path) -> tuple[_Rule, ...]:
    rules = []
    for line in _lines(file):
        line = re.sub(r"(?<!\\) +$", "", line)
        pattern = line.removeprefix("!").removesuffix("/")
        if not pattern or line.startswith("#"):
            continue
        pattern = f"/{pattern.removeprefix('/')}" if "/" in pattern else f"**/{pattern}"
        pattern += "/*" if pattern.endswith("/**") else ""
        with suppress(ValueError, re.error):  # git too passes over a line that is no pattern
            spec = GitIgnoreSpec.from_lines([pattern + _END])
            rules.append(
                _Rule(
                    folder.as_posix().rstrip("/"), pattern, spec, not line.startswith("!"), line.endswith("/")
                )
            )
    return tuple(rules)
