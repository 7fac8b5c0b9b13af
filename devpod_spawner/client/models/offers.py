"""What a pod or a job can be given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from .. import formats
from ..records import Record


@dataclass(frozen=True)
class Size(Record):
    count: int
    cpu: float
    memory_bytes: int
    fits: bool
    why_not: str | None
    can_wait: bool = False


@dataclass(frozen=True)
class Gpu(Record):
    name: str
    title: str
    resource: str
    memory_gb: int | None
    total: int
    free: int
    shared: bool
    can_grow: bool
    sizes: list[Size]

    _parts: ClassVar = {"sizes": Size}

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


@dataclass(frozen=True)
class Image(Record):
    name: str
    title: str
    image: str
    default: bool
    architectures: Sequence[str] = ()

    def cells(self) -> dict[str, str]:
        title = "" if self.title == self.image else self.title
        return {
            "Name": self.name,
            "Default": "yes" * self.default,
            "Runs on": ", ".join(self.architectures),
            "Title": title,
            "Image": self.image,
        }


@dataclass(frozen=True)
class ImagePolicy(Record):
    allow: str
    """`list`, `patterns` or `any`."""
    patterns: list[str]

    def describe(self) -> str:
        if self.allow == "patterns":
            return f"--image also takes any image that matches: {', '.join(self.patterns)}"
        if self.allow == "any":
            return "--image also takes any other image, such as python:3.12."
        return "Only the images on the list are allowed."


@dataclass(frozen=True)
class Launcher(Record):
    name: str
    summary: str

    def cells(self) -> dict[str, str]:
        return {"Name": self.name, "Note": self.summary}
