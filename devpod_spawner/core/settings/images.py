"""The settings that say which images users may run, and on which processors."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from devpod_spawner.core.images.references import Pattern
from devpod_spawner.core.settings.types import Groups, Section

Architecture = Literal["amd64", "arm64"]
ImageText = Annotated[str, Field(pattern=r"^\S+$")]


def _pattern(text: str) -> str:
    Pattern.parse(text)
    return text


class ImageSettings(Section):
    """An entry of `DevPod.images`."""

    image: ImageText = Field(description="The image, with its tag or digest.")
    title: str | None = Field(None, description="Shown in the picker. Default: the name.")
    groups: Groups = []
    default: bool = Field(False, description="Preselected. Otherwise the first that the user may use is.")
    root: bool = Field(
        False, description="It expects root, so its pods and jobs run as root. Needs Pod Security `baseline`."
    )
    entrypoint: bool = Field(
        True,
        description="Start through its ENTRYPOINT. Turn it off where that is a program, such as `python`.",
    )
    architectures: list[Architecture] = Field(
        [], description="Those that `image` is built for: `amd64`, `arm64`. Default: those of `image_policy`."
    )
    per_architecture: dict[Architecture, ImageText] = Field(
        {}, description="In place of `image` and `architectures`: an image for each architecture."
    )

    @model_validator(mode="before")
    @classmethod
    def _one_image_stands_for_all(cls, given: Any) -> Any:
        each = given.get("per_architecture") if isinstance(given, dict) else None
        return {"image": next(iter(each.values()))} | given if each and isinstance(each, dict) else given

    @model_validator(mode="after")
    def _architectures_are_given_once(self) -> Self:
        if self.per_architecture and (self.architectures or self.image not in self.per_architecture.values()):
            raise ValueError("per_architecture takes the place of image and architectures; leave those out")
        return self

    @property
    def builds(self) -> dict[str, tuple[str, ...]]:
        """Each of its references, with the architectures that it declares for that one."""
        each = self.per_architecture
        by_image = {image: tuple(name for name in each if each[name] == image) for image in each.values()}
        return {**by_image} or {self.image: tuple(self.architectures)}


class ImagePolicy(Section):
    """`DevPod.image_policy`: which images users may run beyond the list."""

    allow: Literal["list", "patterns", "any"] = Field(
        "list", description="Only those in `images`, also those that match `patterns`, or any image."
    )
    patterns: list[Annotated[str, AfterValidator(_pattern)]] = Field(
        [], description="Such as `ghcr.io/my-lab/*`, `pytorch/*` or `nvcr.io/nvidia/pytorch:25.*`."
    )
    groups: list[str] = Field([], description="Hub groups that may go beyond the list. Empty: everyone.")
    architectures: list[Architecture] = Field(
        [], description="Assumed of each image that declares none: `KubeSpawner.image` and unlisted ones too."
    )

    @model_validator(mode="after")
    def _patterns_are_used(self) -> Self:
        if self.allow == "patterns" and not self.patterns:
            raise ValueError("allow is patterns, but there are none; add some, such as ghcr.io/my-lab/*")
        if self.patterns and self.allow != "patterns":
            raise ValueError(f"patterns have no effect while allow is {self.allow}; set allow to patterns")
        return self
