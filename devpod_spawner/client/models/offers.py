"""The GPUs, images and launchers on offer."""

from ...core.api import results
from .. import formats
from ..records import Record


class Size(Record, results.Size):
    """A number of GPUs that one pod can have, with its CPU and memory."""


class Gpu(Record, results.Gpu):
    """A GPU type, and how many are free."""

    sizes: list[Size]

    def cells(self) -> dict[str, str]:
        brings = ""
        if self.sizes and (least := self.sizes[0]).count:
            memory = formats.size(least.memory_bytes // least.count)
            brings = f"{round(least.cpu / least.count, 1):g} CPU, {memory}"
        notes = ["shared"] * self.shared + ["pool can grow"] * self.can_grow
        if self.sizes and not any(size.fits or size.can_wait for size in self.sizes):
            notes.append(self.sizes[0].why_not or "unavailable")
        return {
            "Type": self.name,
            "Free": f"{self.free}/{self.total}",
            "Fits now": ", ".join(str(size.count) for size in self.sizes if size.fits) or "none",
            "Memory": f"{self.memory_gb} GB" if self.memory_gb else "",
            "Each GPU brings": brings,
            "Model": self.title,
            "Note": ", ".join(notes),
        }


class Image(Record, results.Image):
    """An image on the operator's list."""

    def cells(self) -> dict[str, str]:
        title = "" if self.title == self.image else self.title
        return {
            "Name": self.name,
            "Default": "yes" * self.default,
            "Runs on": ", ".join(self.architectures),
            "Title": title,
            "Image": self.image,
        }


class ImagePolicy(Record, results.ImagePolicy):
    """Which images you may run."""

    def describe(self) -> str:
        if self.allow == "patterns":
            return f"--image also takes any image that matches: {', '.join(self.patterns)}"
        if self.allow == "any":
            return "--image also takes any other image, such as python:3.12."
        return "Only the images on the list are allowed."


class Launcher(Record, results.Launcher):
    """A way to start a job's processes, such as torchrun."""

    def cells(self) -> dict[str, str]:
        return {"Name": self.name, "Note": self.summary}
