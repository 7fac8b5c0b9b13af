"""Following a kernel's widgets, which cannot be saved."""

import re

from devpod_spawner.agent.gpu_kernels.protocol import Message

# These only show something, as a progress bar does, so they can stay on the page without a kernel.
PASSIVE = re.compile(
    r"(\w*Style|\w*Progress|[HV]?Box|GridBox|Layout|HTML|HTMLMath|Label|Output|Image|Audio|Video|Valid|\w*Link)Model"
)


class Widgets:
    """The open widgets that take input."""

    def __init__(self) -> None:
        self.open: dict[str, str] = {}

    def note(self, message: Message) -> None:
        content = message.content
        if message.kind == "comm_close":
            self.open.pop(content.get("comm_id", ""), None)
        elif content.get("target_name") == "jupyter.widget":
            model = str(content.get("data", {}).get("state", {}).get("_model_name"))
            if not PASSIVE.fullmatch(model):
                self.open[content["comm_id"]] = model.removesuffix("Model")

    def reason_to_stay(self) -> str | None:
        if not self.open:
            return None
        kinds = ", ".join(sorted(set(self.open.values())))
        return f"its widgets would stop working ({kinds}). To close them, run: ipywidgets.Widget.close_all()"
