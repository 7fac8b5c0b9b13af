"""A job's command and variables: what is refused or pointed out at the submit, and what a launch fills in."""

import json
import re
from collections.abc import Mapping

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.jobs.command_text import (
    ASSIGNMENT,
    PLACEHOLDER,
    SHELL_ONLY,
    bad_command,
    fill,
    fill_command,
    script_position,
)
from devpod_spawner.core.pods.variables import JOB_VARIABLES, MOST_ENTRY_BYTES, REFERENCE, entry_bytes

PLACEHOLDERS = {"output_dir": "DEVPOD_OUTPUT_DIR", "job_id": "DEVPOD_JOB_ID"}
_OPERATORS = ("&&", "||", "2>&1")
_OPERATORS_OR_VALUES = ("|", ">", ">>", "<")
_AS_TEXT = "Give the whole command as one text (devpodctl run -- 'cd src && python train.py')"
_AS_A_VALUE = (
    "If the program is to get that very text, put it in the variable TEXT (--env TEXT=…) "
    "and write '$TEXT' in its place."
)
_LIKE_AN_OPERATOR = re.compile(r"[;&|]|[12&]?>.*|<[\w./-]*")
_PATH_IN_A_VARIABLE = re.compile(r"(?:[\w.-]+=)?\$\{?([A-Z_][A-Z0-9_]*)\}?/")
_PATH_OPTION = re.compile(r"[\w.-]*(?:out|dir|path|save|ckpt|checkpoint)[\w.-]*=", re.IGNORECASE)


def with_leading_variables(request: SubmitJob) -> SubmitJob:
    """Move assignments before the program, as in `A=1 python train.py`, to the job's variables."""
    command, env = list(request.command), dict(request.env)
    while len(command) > 1 and (assignment := ASSIGNMENT.fullmatch(command[0])):
        env[assignment[1]] = assignment[2]
        del command[0]
    if len(env) > 256:
        raise Refusal("bad_variable", "A job may set 256 variables. Remove some.", "env")
    return request.model_copy(update={"command": command, "env": env})


def check_command(request: SubmitJob, *, has_outputs: bool) -> None:
    """Refuses words that would run, but not as they were meant."""
    program = request.command[0]
    if program in SHELL_ONLY or ASSIGNMENT.match(program):
        raise bad_command(f"{quoted(program)} needs a shell, and a list of words has none. {_AS_TEXT}.")
    if re.match(r"[^/]*\s", PLACEHOLDER.sub("", program)) and not program.endswith(".py"):
        raise bad_command(
            f"The first word, {quoted(program)}, holds spaces, so it names no program. {_AS_TEXT}."
        )
    if not program:
        raise bad_command("The command's first word is empty. Name a program, as in: python train.py")
    if program.endswith("\r") or request.command[-1].endswith("\r"):
        raise bad_command(
            "The command ends in a carriage return. Save the script that submits it with LF line endings."
        )
    is_sweep = bool(request.sweep or request.trials)
    filled = _filled(request)
    for before, word in _arguments(request):
        if word in _OPERATORS or (word in _OPERATORS_OR_VALUES and not re.fullmatch(r"-[^=]+", before)):
            raise bad_command(
                f"{quoted(word)} needs a shell, and a list of words has none. {_AS_TEXT}. {_AS_A_VALUE}"
            )
        # A program's text, as after `python -c`, may look the variable up itself.
        for name in () if re.search(r"[\s(]", word) else _references(word):
            if name.startswith("DEVPOD_") and name not in JOB_VARIABLES:
                raise bad_command(
                    f"${name[:60]} would stay as text.{suggestion(name, JOB_VARIABLES)} {_AS_TEXT}."
                )
        if (path := _PATH_IN_A_VARIABLE.match(word)) and path[1] not in filled:
            raise bad_command(
                f"${path[1][:60]} would stay as text, so {quoted(word)} would name the wrong folder. "
                f"{_AS_TEXT}, with no single quotes around the variable."
            )
        alone = PLACEHOLDER.fullmatch(word.rpartition("=")[2])
        if alone and not is_sweep and not is_filled_later(alone[1], request):
            raise bad_command(
                f"{quoted(alone[0])} has no value.{suggestion(alone[1], PLACEHOLDERS)} "
                f"To make this job a sweep, list its values (--sweep {alone[1][:60]}=A,B). {_AS_A_VALUE}"
            )
    texts = [*request.command, *request.env.values()]
    if not has_outputs and any("output_dir" in PLACEHOLDER.findall(text) for text in texts):
        raise bad_command("This hub has no outputs disk, so {{ output_dir }} has no value. Name a folder.")


def parameters_of(request: SubmitJob) -> set[str]:
    """The names of a sweep's parameters."""
    return {*request.sweep, *(name for trial in request.trials for name in trial)}


def is_filled_later(name: str, request: SubmitJob) -> bool:
    """Whether a launch gives a placeholder its value. Those about earlier jobs have a check of their own."""
    return name in PLACEHOLDERS or ("." in name and bool(request.after or request.after_any))


def with_values(request: SubmitJob, values: Mapping[str, str]) -> SubmitJob:
    """The request with these values for their placeholders, in its command and its variables."""
    env = {name: fill(value, values.get) for name, value in request.env.items()}
    return request.model_copy(update={"command": fill_command(request.command, values.get), "env": env})


def command_notices(request: SubmitJob, gpus: int) -> list[str]:
    """Notices about words that may well be meant, but often are not."""
    notices, filled = [], _filled(request)
    for before, word in _arguments(request):
        names = [name for name in _references(word) if name.isupper() and name not in filled]
        is_last_value = word in _OPERATORS_OR_VALUES and word == request.command[-1]
        is_operator = _LIKE_AN_OPERATOR.fullmatch(word) and not is_last_value
        if names or is_operator or re.match(r"([\w.-]+=)?~/", word):
            what = f"${names[0][:60]}" if names else quoted(word) if is_operator else "~"
            notices.append(
                f"{what} reaches the program as text, since a list of words has no shell. {_AS_TEXT}."
            )
        elif re.match(r"--[\w-]+ \S", word) and not before.startswith("-"):
            notices.append(
                f"{quoted(word)} reaches the program as one word. For an option and its value, give two."
            )
        elif _PATH_OPTION.fullmatch(word):
            notices.append(
                f"{quoted(word)} has no value. If your own shell replaced $DEVPOD_OUTPUT_DIR there, "
                "put it in single quotes."
            )
    if "PATH" in request.env and "PATH" not in _references(request.env["PATH"]):
        notices.append(
            "PATH replaces the image's own. To add to it, keep $PATH in its value (--env 'PATH=/x/bin:$PATH')."
        )
    if 0 < gpus < (request.nproc_per_node or 0):
        notices.append(
            f"{request.nproc_per_node} processes on each node will share its GPUs, of which it has {gpus}."
        )
    return list(dict.fromkeys(notices))[:5]


def check_sizes(request: SubmitJob, parameters: Mapping[str, str]) -> None:
    """Refuse a job or a trial with an argument or a variable too long for the kernel to start it."""
    entries = {f"env.{name}": entry_bytes(name, value) for name, value in request.env.items()}
    entries["command"] = max(len(word.encode()) for word in request.command)
    entries["sweep"] = entry_bytes("DEVPOD_PARAMETERS", json.dumps(dict(parameters)))
    for field, size in entries.items():
        if size > MOST_ENTRY_BYTES:
            raise Refusal(
                "too_large",
                f"{quoted(field)} has a text of {size:,} bytes, and the limit is 127 KiB. Put it in a file.",
                field,
            )


def with_job_values(request: SubmitJob, values: Mapping[str, str]) -> SubmitJob:
    """Fills in `{{ output_dir }}`, `$DEVPOD_OUTPUT_DIR` and their kin. `values` are by the variable's name."""

    def placeholder(name: str) -> str | None:
        return values.get(PLACEHOLDERS.get(name, ""))

    def expand(text: str, known: Mapping[str, str]) -> str:
        return REFERENCE.sub(lambda match: known.get(match[1] or match[2], match[0]), text)

    ours = {name: values[name] for name in JOB_VARIABLES if name in values}
    env = {name: expand(fill(value, placeholder), ours) for name, value in request.env.items()}
    known = ours | {name: env[name] for name in _settled(request.env)}
    command, script = fill_command(request.command, placeholder), script_position(request.command)
    command = [word if index == script else expand(word, known) for index, word in enumerate(command)]
    return request.model_copy(update={"command": command, "env": env})


def shown_command(command: list[str], job_id: str, output_dir: str | None) -> list[str]:
    return fill_command(command, {"job_id": job_id, "output_dir": output_dir}.get)


def _arguments(request: SubmitJob) -> list[tuple[str, str]]:
    """The words that no shell will read, each with the one before it."""
    command, script = request.command, script_position(request.command)
    pairs = enumerate(zip(["", *command], command, strict=False))
    return [pair for index, pair in pairs if index != script]


def _references(text: str) -> list[str]:
    return [match[1] or match[2] for match in REFERENCE.finditer(text)]


def _filled(request: SubmitJob) -> set[str]:
    """The variables that the hub fills in, where they stand in a list of words."""
    return {*JOB_VARIABLES, *_settled(request.env)}


def _settled(env: Mapping[str, str]) -> list[str]:
    """The variables whose values the hub knows, since they refer to nothing of the image's."""
    return [
        name
        for name, value in env.items()
        if set(_references(value)) <= set(JOB_VARIABLES) and not value.startswith("~/")
    ]
