"""Which image a user's words name, and whether they may run it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.hardware.catalog import check_open
from devpod_spawner.core.images.references import Pattern, Reference
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.settings.images import ImageSettings
from devpod_spawner.core.users.people import is_open_to


@dataclass(frozen=True)
class ImageChoice:
    """The image that a request names, with its builds and its entry in the operator's list."""

    name: str
    """Asks for it again: a listed image's name, or another's whole reference."""
    builds: Mapping[str, tuple[str, ...]]
    """Its references, each with the architectures where it and the sidecar both run. Empty: not known."""
    entry: ImageSettings | None
    is_a_guess: bool = False
    """Nobody has said what it is built for, nor vouched for it by listing it."""

    @property
    def is_listed(self) -> bool:
        return self.entry is not None

    @property
    def architectures(self) -> tuple[str, ...]:
        return tuple(name for each in self.builds.values() for name in each)


def policy_for(settings: Settings, groups: Collection[str]) -> results.ImagePolicy:
    policy = settings.image_policy
    if is_open_to(policy.groups, groups):
        return results.ImagePolicy(allow=policy.allow, patterns=policy.patterns)
    return results.ImagePolicy(allow="list", patterns=[])


def resolve_image(
    text: str | None, settings: Settings, fallback: str, groups: Collection[str]
) -> ImageChoice:
    """Find the image that `text` names, or refuse it. `fallback`, the spawner's own, stands in for an empty list."""
    text, policy = (text or "").strip(), policy_for(settings, groups)
    listed = settings.images or {"default": ImageSettings.model_construct(image=fallback)}
    if spelled := _listed_as(text, listed, groups):
        name, image = spelled
        choose_image(name, settings.images, fallback, groups)
        return ImageChoice(name, _runnable(name, {image: listed[name].builds[image]}, settings), listed[name])
    try:
        name = choose_image(text, settings.images, fallback, groups).name
    except Refusal as refusal:
        if refusal.reason != "no_such_image" or policy.allow == "list":
            raise
        # So that a mistyped or withdrawn name is never pulled from Docker Hub.
        if not any(mark in text for mark in "/:@"):
            advice = "For another image, give its tag too, as in python:3.12."
            raise Refusal(refusal.reason, f"{refusal.message} {advice}") from None
        image = str(_allowed(text, policy, listed, groups))
        builds = _runnable(image, {image: ()}, settings)
        return ImageChoice(image, builds, None, is_a_guess=not settings.image_policy.architectures)
    return ImageChoice(name, _runnable(name, listed[name].builds, settings), listed[name])


def _references(listed: Mapping[str, ImageSettings]) -> Iterator[tuple[str, str, Reference]]:
    for name, entry in listed.items():
        for image in entry.builds:
            with suppress(ValueError):
                yield name, image, Reference.parse(image)


def _listed_as(
    text: str, listed: Mapping[str, ImageSettings], groups: Collection[str]
) -> tuple[str, str] | None:
    """The entry, and the image in it, of which this is a spelling. One that is open to the user goes first."""
    if text.lower() in listed:
        return None
    try:
        asked = Reference.parse(text)
    except ValueError:
        return None
    same = [(name, image) for name, image, each in _references(listed) if each.is_same_image(asked)]
    return min(same, key=lambda found: not is_open_to(listed[found[0]].groups, groups), default=None)


def _allowed(
    text: str, policy: results.ImagePolicy, listed: Mapping[str, ImageSettings], groups: Collection[str]
) -> Reference:
    try:
        asked = Reference.parse(text)
    except ValueError as error:
        message = f"{quoted(text)} is not an image: {error}. Write it as in ghcr.io/my-lab/train:1.2."
        raise Refusal("bad_image", message) from None
    for name, _, each in _references(listed):
        if asked.could_be(each) and not is_open_to(listed[name].groups, groups):
            raise Refusal(
                "image_not_allowed",
                f"The repository {each.path} holds the image {name}, which is only for members of "
                f"{' or '.join(listed[name].groups)}. Choose another, or ask your administrator to add you.",
            )
    if policy.allow == "patterns" and not any(Pattern.parse(p).matches(asked) for p in policy.patterns):
        raise Refusal(
            "image_not_allowed",
            f"This hub does not allow the image {asked}. Beyond its list, it allows: "
            f"{', '.join(policy.patterns)}. Choose one of those, or ask your administrator.",
        )
    return asked


def _runnable(
    name: str, builds: Mapping[str, tuple[str, ...]], settings: Settings
) -> dict[str, tuple[str, ...]]:
    sidecar = settings.ssh.architectures
    runnable = {}
    for image, declared in builds.items():
        own = declared or tuple(settings.image_policy.architectures) or tuple(sidecar)
        both = tuple(each for each in own if each in sidecar or not sidecar)
        if both or not own:
            runnable[image] = both
    if not runnable:
        raise Refusal(
            "wrong_architecture",
            f"The image {name} is not for {' or '.join(sidecar)}, which is all that this hub's SSH sidecar "
            "is built for. Choose another, or tell your administrator.",
        )
    return runnable


def images_on_offer(
    images: Mapping[str, ImageSettings], fallback: str, groups: Collection[str]
) -> list[results.Image]:
    """The images that these groups may choose. With none set, the spawner's own is the only one."""
    if not images:
        return [results.Image(name="default", title=fallback, image=fallback, default=True)]
    usable = {name: each for name, each in images.items() if is_open_to(each.groups, groups)}
    default = next((name for name, each in usable.items() if each.default), next(iter(usable), None))
    return [
        results.Image(
            name=name,
            title=each.title or name,
            image=each.image,
            default=name == default,
            architectures=[*(each.per_architecture or each.architectures)],
        )
        for name, each in usable.items()
    ]


def choose_image(
    text: str | None, images: Mapping[str, ImageSettings], fallback: str, groups: Collection[str]
) -> results.Image:
    offered = images_on_offer(images, fallback, groups)
    for each in offered:
        if (text.lower() == each.name or text == each.image) if text else each.default:
            return each
    for name, limited in images.items():
        if not text or text.lower() == name or text == limited.image:
            check_open(f"The image {name}", limited.groups, groups, "image_not_allowed")
    choices = [each.name for each in offered]
    raise Refusal(
        "no_such_image",
        f"The image {quoted(text or '')} is not on offer.{suggestion(text or '', choices)} "
        f"The choices are: {', '.join(choices)}.",
    )
