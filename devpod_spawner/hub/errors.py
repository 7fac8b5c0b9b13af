"""Refusals as HTTP errors."""

import re
from collections.abc import Iterable

from pydantic import ValidationError
from tornado.web import HTTPError

from devpod_spawner.core.errors import Refusal, quoted, suggestion

_REASONS = {
    403: "forbidden not_signed_in gpu_type_not_allowed image_not_allowed not_allowed login_denied "
    "no_account profiling_not_allowed github_sso_required github_ip_not_allowed github_refused",
    404: "no_such_pod no_such_job no_such_key no_such_disk no_such_code no_such_user no_such_secret no_such_rank "
    "no_such_request no_such_notice no_such_snapshot no_such_share no_such_target not_found "
    "no_such_node no_such_group",
    409: "maintenance reserved long_work cannot_share too_many_shares "
    "bad_secret disk_exists snapshot_exists disk_not_ready snapshot_not_ready storage_quota disk_cannot_grow "
    "already_started too_many_disks too_many_snapshots no_profiling_nodes no_fabric pod_security "
    "conflict pod_exists pod_stopped pod_starting pod_stopping no_keys key_from_github no_free_gpus no_nodes "
    "quota_exceeded disk_elsewhere disk_in_use disk_unavailable too_many_keys too_many_jobs too_many_pods "
    "no_time_limit key_reused job_not_running too_many_secrets no_disk cancelled bad_hub_settings rejected_by_cluster "
    "wrong_architecture queued would_delay cannot_book over_quota too_many_waiting user_quota weekly_budget node_lost",
    410: "login_expired",
    413: "too_large",
    429: "too_many_requests",
    503: "cluster_unavailable pod_silent database_unavailable github_unavailable account_unavailable",
}
_PATTERNS = {
    r"^workdir$": "must be an absolute path",
    r"\.(sha256|digest)$": "must be 64 hexadecimal digits",
    r"\.git_commit$": "must be a whole commit hash",
    r"^data\.\d+\.name$": "takes up to 100 letters, digits, dots, hyphens and underscores",
    r"^cursor$": "must look like 1.0:2048,1.1:512",
}
_STATUSES = {reason: status for status, reasons in _REASONS.items() for reason in reasons.split()}


def status_of(refusal: Refusal) -> int:
    return _STATUSES.get(refusal.reason, 400)


class RefusalError(HTTPError):
    """A refusal in the form that the hub shows, escaped, on its own pages and in its own API."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(status_of(refusal), "%s", refusal.message)
        self.refusal = refusal
        self.jupyterhub_message = refusal.message

    def __str__(self) -> str:
        return self.refusal.message


def bad_request(error: ValidationError, fields: Iterable[str]) -> Refusal:
    """A refusal for a request's first invalid field. It never repeats a value, which may be a secret."""
    problem = error.errors()[0]
    field = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
        known = list(fields)
        message = f"There is no option {quoted(field)}.{suggestion(field, known)} The options are: {', '.join(known)}."
    elif problem["type"] == "string_pattern_mismatch":
        rule = next(
            (rule for end, rule in _PATTERNS.items() if re.search(end, field)),
            "cannot hold control characters",
        )
        message = f"{quoted(field)} {rule}."
    else:
        message = f"{quoted(field) if field else 'The body'}: {problem['msg']}."
    return Refusal("bad_request", message, field[:300] or None)
