"""A job's options as Python callers give them, and as the hub takes them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from .. import times
from ..errors import DevPodError
from ..models import Job
from ..text import check_utf8
from .variable_files import with_variables

_QUANTITIES = ("cpu", "cpu_limit", "memory", "memory_limit", "scratch")


class JobOptions(TypedDict, total=False):
    """The keys of a job file. `None` leaves one out."""

    name: str | None
    gpu: str | None
    nodes: int | None
    launcher: str | None
    batch_script: str | None
    nproc_per_node: int | None
    master_port: int | None
    image: str | None
    profile: str | None
    profile_options: Mapping[str, str] | None
    pod: str | None
    disk: str | None
    duration: times.Duration | None
    min_time: times.Duration | None
    at: str | datetime | None
    priority: str | None
    preemptible: bool | None
    profiling: bool | None
    grace: times.Duration | None
    notify: str | Sequence[str] | None
    retries: int | None
    requeue: bool | int | None
    after: Job | str | Sequence[Job | str] | None
    after_any: Job | str | Sequence[Job | str] | None
    env: Mapping[str, object] | Sequence[str] | None
    env_file: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    python_env: str | os.PathLike[str] | None
    setup: str | None
    workdir: str | None
    snapshot: bool | None
    data: Sequence[Mapping[str, str]] | None
    scratch: str | None
    cpu: str | float | None
    cpu_limit: str | float | None
    memory: str | None
    memory_limit: str | None
    node_selector: Mapping[str, str] | None
    tolerations: Sequence[Mapping[str, str]] | None
    image_pull_policy: str | None
    sweep: Mapping[str, str | Iterable[object]] | None
    trials: Sequence[Mapping[str, object]] | None
    max_parallel: int | None
    best: str | None
    steps: Sequence[Mapping[str, Any]] | None
    idempotency_key: str | None


def as_text(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, with text where Python callers write numbers and the hub takes text."""
    given = with_variables({key: value for key, value in options.items() if value is not None})
    for key in given.keys() & (*_QUANTITIES, "python_env"):
        given[key] = str(given[key])
    for key in given.keys() & ("duration", "min_time", "grace"):
        given[key] = times.duration_text(given[key])
    if not isinstance(given.get("command", ""), str):
        given["command"] = [_text("command", word) for word in given["command"]]
    for key in given.keys() & ("env", "node_selector", "profile_options"):
        given[key] = {name: _text(f"{key}.{name}", value) for name, value in given[key].items()}
    for key in given.keys() & ("data", "tolerations"):
        given[key] = [
            {name: str(each[name]) for name in each if each[name] is not None} for each in given[key]
        ]
    if "trials" in given:
        given["trials"] = [{name: str(value) for name, value in each.items()} for each in given["trials"]]
    if "sweep" in given:
        given["sweep"] = {
            name: list(map(str, each))
            if isinstance(each, Iterable) and not isinstance(each, str)
            else str(each)
            for name, each in given["sweep"].items()
        }
    for key, value in given.items():
        check_utf8(json.dumps(value, ensure_ascii=False, default=str), f"The value of {key}")
    return given


def _text(field: str, value: object) -> str:
    """A value as text. None, bytes and lists are refused, since their `str()` is never what was meant."""
    if value is None or isinstance(value, (bytes, list, tuple)):
        kind = "None" if value is None else type(value).__name__
        raise DevPodError(f"{field} holds {kind}, where it takes text or a number.", "bad_usage", field)
    return str(value)
