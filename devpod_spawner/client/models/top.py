"""What a running pod or job uses."""

from ...core.api.results import usage as usage_results
from ...core.durations import format_duration
from .. import formats
from ..records import Record

_MARKS = 16


class Use(Record, usage_results.Use):
    """What one running pod or job uses."""

    def cells(self) -> dict[str, str]:
        unknown = "?" if self.gpus else ""
        marks = formats.sparkline(self.history, _MARKS)
        covered = len(self.history) * self.history_step_seconds
        return {
            "Name": self.name,
            "Kind": self.interactive or self.kind,
            "GPUs": formats.gpu_choice(self.gpu_type, self.gpus, self.nodes),
            "Use": unknown if self.gpu_percent is None else f"{self.gpu_percent:.0f}%",
            "GPU memory": self._memory() or unknown,
            "CPU": "" if self.cpu_cores is None else f"{self.cpu_cores:.1f}",
            "Activity": self.activity,
            "History": f"{marks} {format_duration(covered, rough=True)}" if marks else "",
            "Note": self.detail if self.activity == "unknown" else "",
        }

    def _memory(self) -> str:
        if self.gpu_memory_bytes is None or not self.gpus:
            return ""
        # A maker's "80 GB" is within 1% of 80 GiB.
        used = f"{self.gpu_memory_bytes / 2**30:.1f}"
        return f"{used}/{self.gpu_memory_gb} GiB" if self.gpu_memory_gb else f"{used} GiB"
