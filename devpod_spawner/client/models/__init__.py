"""The client's results: the dataclasses of `core.api.results`, with their tables and summaries.

The common ones are named here, and the others in their modules.
"""

from .account import Key, Secret, User
from .disks import Disk, DiskSnapshot
from .jobs import Attempt, Job, Rank, Step, Trial
from .offers import Gpu, Image, ImagePolicy, Launcher, Size
from .pods import Activity, Pod, PodRank, Program, Resize
from .queue import Place
from .shares import Share

__all__ = [
    "Activity",
    "Attempt",
    "Disk",
    "DiskSnapshot",
    "Gpu",
    "Image",
    "ImagePolicy",
    "Job",
    "Key",
    "Launcher",
    "Place",
    "Pod",
    "PodRank",
    "Program",
    "Rank",
    "Resize",
    "Secret",
    "Share",
    "Size",
    "Step",
    "Trial",
    "User",
]
