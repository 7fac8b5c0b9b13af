"""What a check has found."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec

from pydantic import BaseModel, ConfigDict, Field

from devpod_spawner.core.api.results.doctor import Finding, Status

P = ParamSpec("P")

_MOST_NAMED = 5


class RunProbes(BaseModel):
    """Which probe pods to run."""

    model_config = ConfigDict(extra="forbid")

    gpus: bool = Field(True, description="Run a probe pod on each GPU type that has a GPU to spare.")
    network: bool = Field(True, description="Try NetworkPolicies between two probe pods.")


class ProbeRecord(BaseModel):
    """One line of the probes' stream. An empty one only keeps the connection alive."""

    finding: Finding | None = None
    end: bool = Field(False, description="The last record. Without it, the probes were cut short.")


@dataclass(frozen=True)
class Check:
    """Makes one check's findings, so that none but `ok` can come without a fix."""

    name: str

    def ok(self, message: str) -> Finding:
        return Finding(check=self.name, status="ok", reason="ok", message=message, fix=None)

    def skipped(self, reason: str, message: str, fix: str) -> Finding:
        return Finding(check=self.name, status="skipped", reason=reason, message=message, fix=fix)

    def warning(self, reason: str, message: str, fix: str) -> Finding:
        return self.problem(reason, message, fix, is_fault=False)

    def fault(self, reason: str, message: str, fix: str) -> Finding:
        return self.problem(reason, message, fix, is_fault=True)

    def problem(self, reason: str, message: str, fix: str, *, is_fault: bool) -> Finding:
        status: Status = "fault" if is_fault else "warning"
        return Finding(check=self.name, status=status, reason=reason, message=message, fix=fix)

    def unchecked(self, cause: str) -> Finding:
        return self.skipped(
            "no_facts", f"Not checked. {cause}", "Repair the other findings, then run this again."
        )


def judgement(judge: Callable[P, Iterable[Finding]]) -> Callable[P, list[Finding]]:
    """Make a generator of findings return a list. Its `ok` is kept only if it has found nothing else."""

    @wraps(judge)
    def listed(*args: P.args, **kwargs: P.kwargs) -> list[Finding]:
        findings = list(judge(*args, **kwargs))
        return [each for each in findings if each.status != "ok"] or findings

    return listed


def some(names: Iterable[str]) -> str:
    """The first few names and a count of the rest, which stays short on a large cluster."""
    listed = list(dict.fromkeys(names))
    rest = len(listed) - _MOST_NAMED
    return ", ".join(listed[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
