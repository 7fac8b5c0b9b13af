"""The rows of jobs' preparations. The `search_text` of each stands for the environment that it builds."""

from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from devpod_spawner.core.jobs.python_env import ENVIRONMENT_FAILED
from devpod_spawner.store.jobs import IS_PREPARATION
from devpod_spawner.store.models import Job


def built_lately(session: Session, owner_id: str, since: datetime, most: int) -> list[str]:
    """What the owner's latest preparations built. A job that has since lacked its own casts doubt on all."""
    theirs = (Job.owner_id == owner_id, Job.submitted_at > since)
    lacked_one = (
        Job.state == "failed",
        ~IS_PREPARATION,
        Job.status["reason"].as_string() == ENVIRONMENT_FAILED,
    )
    had_gpus = (Job.gpu_type.is_not(None), Job.status["launches"].as_integer() > 0)
    doubt = session.scalar(select(func.max(Job.submitted_at)).where(*theirs, *lacked_one, *had_gpus))
    built = (
        IS_PREPARATION,
        Job.state == "succeeded",
        Job.search_text != "",
        Job.submitted_at > (doubt or since),
    )
    query = select(Job.search_text).where(*theirs, *built).order_by(Job.submitted_at.desc())
    return list(session.scalars(query.limit(most)))
