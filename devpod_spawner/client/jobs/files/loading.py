"""From a file's bytes to a JobFile."""

from __future__ import annotations

import sys

from ...errors import DevPodError, cause_of
from ...text import read_utf8
from . import madengine
from .job_file import JobFile
from .json_reader import looks_like_json, read_json
from .schema import Reader, job_schema
from .tree import Node, Problem
from .yaml_reader import read_yaml

MAX_FILE_BYTES = 1024 * 1024


def load(path: str) -> JobFile:
    """`-` is stdin."""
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
    text = read_utf8(content, name, "bad_job_file").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise DevPodError(
            f"{name} is empty. A job file starts like: command: [python, train.py]", "bad_job_file"
        )
    try:
        root = _read(name, text)
        if isinstance(root.value, dict) and madengine.is_config(root.value):
            madengine.Importer(job).read(root.value)
        else:
            reader = Reader()
            job.options, job.lines = reader.read(root, job_schema(), ""), reader.lines
    except Problem as problem:
        raise DevPodError(f"{name}, line {problem.line}: {problem}", "bad_job_file") from None
    return job


def _read(name: str, text: str) -> Node:
    if name.lower().endswith((".json", ".jsonc")):
        return read_json(text)
    if looks_like_json(text):
        try:
            return read_json(text)
        except Problem:
            pass  # YAML's own braces, then
    return read_yaml(text)
