"""The one reader of a command that comes as text, from the CLI, a job file, the Python client or the form.

One program with its arguments becomes words. Anything more is a script, which bash runs.
"""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.pods.variables import JOB_VARIABLES, MOST_ENTRY_BYTES, REFERENCE

# A failed step ends the script and fails the job, also from inside a pipe.
BASH = ("bash", "-eo", "pipefail", "-c")
PARAMETER_NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"
# A name and nothing else: no expression is ever evaluated, and other braces are left alone.
PLACEHOLDER = re.compile(r"\{\{ *(" + PARAMETER_NAME + r") *\}\}")
ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)=(.*)", re.DOTALL)
SHELL_ONLY = {
    ".",
    "alias",
    "cd",
    "eval",
    "exec",
    "exit",
    "export",
    "set",
    "source",
    "ulimit",
    "umask",
    "unset",
}

_KEYWORDS = {"if", "for", "while", "until", "case", "function", "{", "[[", "!", "time"}
_BLOCK_ENDS = {"fi", "done", "esac", "}", ")"}
_PIECE = re.compile(
    r"(?P<continuation>\\(?:[ \t]+#[^\n]*|[ \t]*)(?:\n|\Z)|(?<=[ \t])\\[ \t]+(?=-))"
    r"|(?P<newline>\n)"
    r"|(?P<space>[ \t\xa0]+|`#[^`\n]*`)"
    r"|(?P<single>'[^']*'|\$'(?:[^'\\]|\\.){0,1000}')"
    r'|(?P<double>"(?:[^"\\]|\\.)*")'
    r"|(?P<escaped>\\.)"
    r"|(?P<operator>[|&;<>()`]+)"
    r"|(?P<bare>\{\{ *[\w.-]+ *\}\}|[\w./=,:+-]+|.)",
    re.DOTALL,
)
_WORD_PARTS = ("single", "double", "escaped", "bare")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*['"\\]?(\w+)""")
_STEP = re.compile(r"[ ;|&<>]")
_OVERRIDE = re.compile(r"[+~]{0,2}([\w.@/-]+)=")
_TYPOGRAPHY = re.compile("[\u2013\u2014\u2212][\\w-]|(?:[\\w.-]+=)?[\u2018\u2019\u201c\u201d]")
_OUTPUT_DIR = re.compile(r"\$DEVPOD_OUTPUT_DIR\b|\$\{DEVPOD_OUTPUT_DIR\}")
_SHELL = re.compile(r"(?:.*/)?(?:a|ba|da|k|z)?sh")


@dataclass(frozen=True)
class _Piece:
    kind: str
    text: str


@dataclass
class _Line:
    """A line as a shell sees it, which backslashes and quotes may carry over several."""

    number: int
    indent: int
    pieces: list[_Piece]

    def words(self) -> list[list[_Piece]]:
        words: list[list[_Piece]] = [[]]
        for piece in self.pieces:
            if piece.kind in _WORD_PARTS:
                words[-1].append(piece)
            else:
                words.append([])
        return [word for word in words if word]


def read_command(text: str, launcher: str = "plain", variables: Collection[str] = ()) -> list[str]:
    """Turn a command's text into the words to run. `variables` are the names that the job itself sets."""
    if len(text) > MOST_ENTRY_BYTES:
        raise bad_command("The command is over 127 KiB, which is the limit. Put it in a script.")
    text = re.sub(r"\r\n?", "\n", text).lstrip("\ufeff")
    lines = _join_arguments(_lines(text), text)
    if not lines:
        raise bad_command("The command is empty, or only a comment. Write one such as: python train.py")
    _check_typing(lines)
    is_plain = launcher.lower() == "plain"
    if not (need := _need_for_shell(lines, JOB_VARIABLES if is_plain else {*JOB_VARIABLES, *variables})):
        return ["".join(map(_unquoted, word)) for word in lines[0].words()]
    if not is_plain:
        raise bad_command(
            f"The launcher {quoted(launcher)} starts one program with no shell, and this command has {need}. "
            "Put that in quotes if it is text. Otherwise write it out, or use the plain launcher and call "
            "the tool yourself, as in: pip install -e . && torchrun train.py"
        )
    return [
        *BASH,
        "\n".join(" " * line.indent + "".join(map(_in_script, line.pieces)).strip(" ") for line in lines),
    ]


def script_position(command: Sequence[str]) -> int | None:
    """The index of the word that a shell will read, as in `sh -c SCRIPT`."""
    shell = next((index for index, word in enumerate(command) if _SHELL.fullmatch(word)), len(command))
    rest = range(shell + 1, len(command))
    option = next((index for index in rest if re.fullmatch(r"-[a-z]*c[a-z]*", command[index])), len(command))
    after = range(option + 1, len(command))
    return next((index for index in after if not re.fullmatch(r"[-+][a-z-]*|pipefail", command[index])), None)


def fill_command(command: Sequence[str], value_of: Callable[[str], str | None]) -> list[str]:
    """Replaces each `{{ name }}` that has a value. In a script of ours, the value is quoted to stay text."""
    if tuple(command[:-1]) != BASH:
        return [fill(word, value_of) for word in command]
    quoting: dict[str, Callable[[str], str]] = {
        "bare": shlex.quote,
        "single": lambda value: value.replace("'", "'\\''"),
        "double": lambda value: re.sub(r'["\\$`]', r"\\\g<0>", value),
    }
    pieces = (fill(piece.text, value_of, quoting.get(piece.kind, str)) for piece in _runs(command[-1]))
    return [*BASH, "".join(pieces)]


@lru_cache(maxsize=4)
def _runs(script: str) -> list[_Piece]:
    """The pieces that hold a placeholder, and the text between them. A sweep asks once for each trial."""
    runs = groupby(_pieces(script), lambda piece: piece.kind if "{{" in piece.text else "")
    return [_Piece(kind, _typed(list(pieces))) for kind, pieces in runs]


def fill(text: str, value_of: Callable[[str], str | None], quote: Callable[[str], str] = str) -> str:
    def replacement(match: re.Match[str]) -> str:
        value = value_of(match[1])
        return match[0] if value is None else quote(value)

    return PLACEHOLDER.sub(replacement, text)


def _pieces(text: str) -> Iterator[_Piece]:
    """Split all of the text, in order, into quotes, operators, comments and so on."""
    position, in_word, has_documents = 0, False, True
    closers: list[str] = []
    while match := _PIECE.match(text, position):
        kind, end = match.lastgroup or "", match.end()
        if match[0] == "#" and not in_word:
            kind, end = "comment", _line_end(text, position)
        elif kind == "operator" and (opened := _HERE_DOCUMENT.match(text, max(position, end - 2))):
            closers.append(opened[1])
        elif kind == "newline" and closers and has_documents:
            if (closed := _here_documents_end(text, end, closers)) is not None:
                yield _Piece("document", text[position:closed])
                position, in_word, closers = closed, False, []
                continue
            has_documents = False  # a shift, as in $((1 << n))
        yield _Piece(kind, text[position:end])
        position, in_word = end, kind in _WORD_PARTS


def _line_end(text: str, position: int) -> int:
    return end if (end := text.find("\n", position)) >= 0 else len(text)


def _here_documents_end(text: str, position: int, closers: list[str]) -> int | None:
    for closer in closers:
        if not (found := re.compile(rf"^\t*{closer}$", re.MULTILINE).search(text, position)):
            return None
        position = found.end()
    return position


def _lines(text: str) -> list[_Line]:
    """The text's lines, without comments, blank lines and the backslashes that join lines."""
    lines, number, is_continued, skips_newline = [_Line(1, 0, [])], 1, False, False
    for piece in _pieces(text):
        line = lines[-1]
        number += piece.text.count("\n")
        if piece.kind == "comment":
            # An argument that is commented out among continued lines does not end the command.
            skips_newline = is_continued and piece.text.rstrip().endswith("\\")
        elif piece.kind == "newline":
            if not skips_newline:
                lines.append(_Line(number, 0, []))
            is_continued, skips_newline = skips_newline, False
        elif piece.kind == "continuation":
            is_continued = True
        elif piece.kind == "space":
            if not line.pieces:
                line.indent = len(piece.text)
            elif line.pieces[-1].kind != "space":
                line.pieces.append(_Piece("space", " "))
        elif piece.text in ("'", '"'):
            raise bad_command(
                f"A quote ({piece.text}) on line {number} of the command is not closed. Close it."
            )
        else:
            line.pieces.append(piece)
            is_continued = False
    return [line for line in lines if line.pieces]


def _join_arguments(lines: list[_Line], text: str) -> list[_Line]:
    """Join to its command each line that only holds arguments: people leave the backslashes out."""
    has_blocks = any(_STEP.split(_typed(line.pieces))[0] in _BLOCK_ENDS for line in lines)
    used = set(re.findall(r"\$(?:\{[#!]?)?(\w+)", text))
    used |= set(re.findall(r"\w+", " ".join(re.findall(r"\bexport .*|\(\(.*", text))))
    joined = lines[:1]
    for line in lines[1:]:
        last, words = joined[-1], [_typed(word) for word in line.words()]
        is_indented = line.indent > last.indent
        ending = next(piece for piece in reversed(last.pieces) if piece.kind != "space")
        keys = [match[1] for word in words if (match := _OVERRIDE.match(word))]
        are_overrides = len(keys) == len(words) > 0 and not used & set(keys) and not has_blocks
        if ending.kind == "document":
            joined.append(line)
        elif line.pieces[0].text.startswith(("-", "|", "&&")) or (
            are_overrides and (is_indented or not keys[0].isupper())
        ):
            last.pieces += [_Piece("space", " "), *line.pieces]
        elif is_indented and not has_blocks and ending.kind != "operator":
            raise bad_command(
                f"Line {line.number} of the command is indented. If it goes on from the line above, end that "
                "one with a backslash. If it is a command of its own, remove the indentation."
            )
        else:
            joined.append(line)
    return joined


def _check_typing(lines: list[_Line]) -> None:
    for line in lines:
        words = [_typed(word) for word in line.words()]
        if words[:1] == ["$"] or _typed(line.pieces).startswith("```"):
            raise bad_command(f"Line {line.number} of the command starts with a pasted $ or ```. Remove it.")
        if pasted := next(filter(_TYPOGRAPHY.match, words), None):
            raise bad_command(
                f"{quoted(pasted)} has a word processor's dash or quote. Type a plain one, or put the word in "
                "plain quotes if it is meant."
            )
        for word in line.words():
            if any(piece.kind == "escaped" and piece.text[1].isalnum() for piece in word[1:]):
                raise bad_command(
                    f"The backslash in {_typed(word)[:60]} would be dropped. Write a path with /, or put "
                    "the word in single quotes."
                )
    if [piece.text for piece in lines[-1].pieces if piece.kind != "space"][-1] == "&":
        raise bad_command("The command ends in &, so the job would end as soon as it began. Remove the &.")


def _need_for_shell(lines: list[_Line], known: Collection[str]) -> str | None:
    """What only a shell can do, as words for a message."""
    if len(lines) > 1:
        return "several lines"
    if operator := next((piece.text for piece in lines[0].pieces if piece.kind == "operator"), None):
        return quoted(operator)
    words = lines[0].words()
    program = next((typed for word in words if not ASSIGNMENT.match(typed := _typed(word))), "")
    if program in SHELL_ONLY | _KEYWORDS:
        return quoted(program)
    for word in words:
        bare = "".join(piece.text if piece.kind == "bare" else "_" for piece in word)
        active = "".join(piece.text for piece in word if piece.kind in ("bare", "double"))
        unknown = REFERENCE.sub(lambda match: "" if (match[1] or match[2]) in known else match[0], active)
        if (
            re.search(r"\*|^~(/|$)|\{\d+\.\.\d+\}", bare)
            or re.search(r"\$[\w{(@*#?$!]|`", re.sub(r"\\.", "", unknown))
            or any(piece.text.startswith("$'") for piece in word)
        ):
            return quoted(_typed(word))
    return None


def _typed(pieces: Sequence[_Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _in_script(piece: _Piece) -> str:
    """A piece as it goes into a script. $DEVPOD_OUTPUT_DIR works in single quotes too, which people add by habit."""
    return _OUTPUT_DIR.sub("{{ output_dir }}", piece.text) if piece.kind == "single" else piece.text


def _unquoted(piece: _Piece) -> str:
    if piece.kind == "double":
        return re.sub(r'\\(?:(["\\$`])|\n)', r"\1", piece.text[1:-1])
    return {"single": piece.text[1:-1], "escaped": piece.text[1:]}.get(piece.kind, piece.text)


def bad_command(message: str) -> Refusal:
    return Refusal("bad_command", message, "command")
