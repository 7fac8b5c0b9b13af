"""The body that submits a pipeline."""

from pydantic import Field

from devpod_spawner.core.api.requests import IdempotencyKey, JobIds, JobName, Request, SubmitJob


class SubmitPipeline(Request):
    """Submit jobs and sweeps as the steps of one pipeline. Either all are accepted, or none.

    Each step has a `name`. Its `after` and `after_any` may name steps above it, and with neither of those keys it
    comes after the one just above.
    """

    steps: list[SubmitJob] = Field(min_length=1, max_length=32)
    name: JobName | None = None
    after: JobIds = Field(default_factory=list, description="For the steps that come after no other step.")
    after_any: JobIds = Field(default_factory=list, description="For those too.")
    idempotency_key: IdempotencyKey | None = Field(
        None, description="A repeat with the same key gets the first pipeline back."
    )
    dry_run: bool = Field(False, description="Return the manifests and change nothing.")
