"""Reading a job file, in whichever format it is, into a `JobFile`."""

import codecs
import sys
from contextlib import suppress

from ...errors import DevPodError, cause_of
from . import madengine
from .job_file import JobFile
from .json_reader import read_json
from .keys import JOB_SCHEMA
from .sbatch.script import is_script, read_script
from .schema import Reader
from .tree import Node, Problem
from .yaml_reader import read_yaml

MAX_FILE_BYTES = 1024 * 1024
_BLANK_BYTES = b" \t\r\n\0" + codecs.BOM_UTF8 + codecs.BOM_UTF16


def load(path: str) -> JobFile:
    """Read a job file, or stdin if the path is `-`."""
    try:
        if path == "-":
            return parse("stdin", sys.stdin.buffer.read(MAX_FILE_BYTES + 1))
        with open(path, "rb") as file:
            return parse(path, file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise DevPodError(f"Cannot read {path}: {cause_of(error)}.", "bad_job_file") from error


def parse(name: str, content: bytes) -> JobFile:
    if len(content) > MAX_FILE_BYTES:
        raise DevPodError(f"{name} is larger than the 1 MiB that a job file may be.", "bad_job_file")
    job = JobFile(name)
    if not content.strip(_BLANK_BYTES):
        raise DevPodError(
            f"{name} is empty. A job file starts like: command: [python, train.py]", "bad_job_file"
        )
    try:
        if is_script(name, content):
            return JobFile(name, script=read_script(content))
        root = _read(name, content)
        if isinstance(root.value, dict) and madengine.is_config(root.value):
            madengine.Importer(job).read(root.value)
        else:
            reader = Reader()
            job.options, job.lines = reader.read(root, JOB_SCHEMA, ""), reader.lines
    except Problem as problem:
        raise problem.in_file(name) from None
    return job


def _read(name: str, content: bytes) -> Node:
    if name.lower().endswith((".json", ".jsonc")):
        return read_json(content)
    # YAML cannot read JSON's tabs, comments and surrogate pairs.
    with suppress(Problem):
        if isinstance((root := read_json(content)).value, dict):
            return root
    return read_yaml(content)
