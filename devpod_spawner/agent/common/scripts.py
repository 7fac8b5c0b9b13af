"""Finds a script that a command runs and that would be misread: one saved on Windows, or one written for Slurm.

devpodctl asks before it submits. The job asks again, for code that devpodctl cannot see.
"""

import os
import re
from collections.abc import Iterator, Sequence

_SHELL = re.compile(r"(?:.*/)?(?:a|ba|da|k|z)?sh|source|\.")
_BEFORE_A_PROGRAM = re.compile(r"\w+=.*|--|exec|env|time|nohup|then|do|else")
_BOM = b"\xef\xbb\xbf"
_HEAD_BYTES = 64 * 1024


def script_problem(command: str | Sequence[str], folder: str, *, has_launcher: bool = False) -> str | None:
    for name, is_read_by_shell in _scripts(command):
        if has_launcher and name.endswith(".py"):
            continue  # its Python reads the file, and takes any line ending
        head = _head(os.path.join(folder, name))
        has_shebang = head.removeprefix(_BOM).startswith(b"#!")
        if not (is_read_by_shell or has_shebang) or b"\0" in head:
            continue
        first_line = head.partition(b"\n")[0]
        is_for_shell = is_read_by_shell or re.search(rb"sh\b", first_line)
        if first_line.endswith(b"\r") or (is_for_shell and b"\r\n" in head):
            return (
                f"The script {name} has Windows line endings (CRLF), which Linux reads as part of each line. "
                f"Save it with LF endings, as `dos2unix {name}` does."
            )
        if head.startswith(_BOM):
            return f"The script {name} starts with a byte-order mark, which Linux cannot run. Save it without one."
    return None


def ignored_directives(command: str | Sequence[str], folder: str) -> str | None:
    """A note for a command that runs an sbatch script, whose directives a shell takes for comments."""
    for name, _ in _scripts(command):
        if found := re.findall(rb"(?m)^#SBATCH[ \t]+(-[\w-]{1,40})", _head(os.path.join(folder, name))):
            listed = b", ".join(list(dict.fromkeys(found))[:12]).decode()
            return (
                f"The #SBATCH lines of {name} are not read when it is run as a command ({listed}). "
                f"To follow them, and to have srun: devpodctl run -f {name}"
            )
    return None


def _scripts(command: str | Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Each file that is run, and whether a shell is told to read it."""
    if isinstance(command, str):
        if "dos2unix" in command or "\\r" in command:
            return  # it mends them first
        for step in re.split(r"[\n;&|()`]", re.sub(r"(?<!\S)#.*", "", command)):
            words = re.findall(r"""'([^']*)'|"([^"]*)"|([^\s'"]+)""", step)
            yield from _scripts(["".join(word) for word in words])
        return
    is_program = True
    for index, word in enumerate(command):
        if _SHELL.fullmatch(word) and (is_program or word.endswith("sh")):
            rest = command[index + 1 :]
            at = next((i for i, each in enumerate(rest) if not re.fullmatch(r"[-+].*|pipefail", each)), None)
            if at is not None and any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in rest[:at]):
                yield from _scripts(rest[at])
            elif at is not None:
                yield rest[at], True
            return
        if is_program and "/" in word:
            yield word, False
        is_program = is_program and bool(_BEFORE_A_PROGRAM.fullmatch(word))


def _head(path: str) -> bytes:
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_HEAD_BYTES)
    except OSError:
        pass  # whatever runs it will say so
    return b""
