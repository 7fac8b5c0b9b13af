"""Finding an sbatch script's directives, as sbatch does."""

import json
import re
import shlex
from dataclasses import dataclass, field

from .....agent.common.slurm_options import BadOption, read_options
from ....text import decode
from ..tree import Problem, not_text

_DIRECTIVE = re.compile(r"#(?:SBATCH|SLURM(?= +-))(.*)")
_LIKE_A_DIRECTIVE = re.compile(r"\s*#SBATCH\s+(\S[^\s=]*)", re.IGNORECASE)


@dataclass
class BatchScript:
    """A script's text, and its directives by their full names, each with its value and its line."""

    text: str
    directives: dict[str, tuple[str, int]] = field(default_factory=dict)
    passed_over: list[tuple[int, str, str]] = field(default_factory=list)
    """The line, the name and the reason of each that Slurm would not read either."""


def is_script(name: str, content: bytes) -> bool:
    if name.lower().endswith((".yaml", ".yml", ".json", ".jsonc")):
        return False
    text = content.decode(json.detect_encoding(content), "replace")
    has_signs = re.search(r"(?:^|[\r\n])#SBATCH|\A#!.*sh\b", text)
    return bool(has_signs) or name.lower().endswith((".sbatch", ".slurm", ".sh"))


def read_script(content: bytes) -> BatchScript:
    try:
        text = decode(content)
    except UnicodeDecodeError as error:
        raise not_text(error.object.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        raise not_text(text.count("\n", 0, text.index("\0")) + 1)
    script, first_command = BatchScript(text), 0
    for number, line in enumerate(text.split("\n"), start=1):
        if not first_command and (directive := _DIRECTIVE.match(line)):
            for name, value in _options(directive[1], number):
                # The last one wins, as under Slurm, but the kinds of mail add up.
                earlier = script.directives.pop(name, ("", 0))[0] if name == "mail-type" else ""
                script.directives[name] = f"{earlier},{value}" if earlier else value, number
        elif similar := _LIKE_A_DIRECTIVE.match(line):
            late = f"it comes after the first command, on line {first_command}"
            reason = late if first_command else "its line does not start with #SBATCH"
            script.passed_over.append((number, similar[1][:40], f"{reason}, so Slurm skips it too."))
        elif not first_command and line.strip() and not line.lstrip().startswith("#"):
            first_command = number
    return script


def _options(text: str, line: int) -> list[tuple[str, str]]:
    try:
        # A page or a word processor puts in spaces that do not break.
        words = shlex.split(re.sub(r"\s", " ", text).removesuffix("\\"), comments=True)
        options, rest = read_options(words, switches=["wait"])
    except ValueError:
        raise Problem(line, "A quote is not closed. Close it, or put # before a comment.") from None
    except BadOption as error:
        raise Problem(line, str(error)) from None
    if rest[:1] in (["hetjob"], ["packjob"]):
        raise Problem(line, "All nodes of a job are alike here. Submit each part as a job.", rest[0])
    if rest:
        advice = "Write it as --name=value, with plain hyphens and no spaces, and put # before a comment."
        raise Problem(line, f"'{rest[0][:40]}' is not an option. {advice}")
    return options
