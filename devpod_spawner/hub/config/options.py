"""One reading of a user's options, whether they came by form, by the hub's API or by ours."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jupyterhub.utils import maybe_future
from pydantic import ValidationError

from devpod_spawner.core.api.requests import PodOptions
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.hardware.gpu_lists import split_list
from devpod_spawner.core.images.choice import resolve_image
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.choice import from_picker, workspace_facts, workspace_of_options
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.errors import bad_request
from devpod_spawner.hub.upstream.private import with_profile_defaults

Profile = Mapping[str, Any]

_GOOD_ONLY_ONCE = {"at", "disk", "persist", "profiling"}
_PICKERS_FIELDS = {"profile", *PodOptions.model_fields}
UNLISTED = "--unlisted-choice"


def from_form(form: Mapping[str, list[str]], *, drop_unknown: bool = False) -> dict[str, Any]:
    """Turn the picker's fields into options. Unknown ones are passed on, to be refused as over REST.

    An operator's own form for profiles, such as jupyterhub-fancy-profiles, sends fields for its own use.
    """
    profile_prefix = f"profile-option-{form.get('profile', [''])[0]}--"
    ours: dict[str, Any] = {}
    theirs = {}
    for field, values in form.items():
        if drop_unknown and not (field in _PICKERS_FIELDS or field.startswith(profile_prefix)):
            continue
        # The picker sends the list's image, and then the one typed beside it.
        value = (values[-1].strip() or values[0]) if field == "image" else values[0]
        if value and field.startswith(profile_prefix):
            theirs[field.removeprefix(profile_prefix)] = value
        elif value and field != "_xsrf" and not field.startswith("profile-option-"):
            ours[field] = int(value) if field == "nodes" and re.fullmatch(r"[0-9]{1,9}", value) else value
    if ours.get("profiling") in ("on", "true", "false"):
        ours["profiling"] = ours["profiling"] != "false"
    return from_picker(ours) | theirs


def taken_by(profile_list: Any) -> set[str]:
    """The names of the profiles' options, which win over ours. None are known where `profile_list` is a function."""
    profiles = () if callable(profile_list) else profile_list
    return {name for profile in profiles for name in profile.get("profile_options", {})}


def without_profiles(options: Mapping[str, Any], profile_list: Any) -> dict[str, Any]:
    theirs = taken_by(profile_list)
    return {name: value for name, value in options.items() if name not in theirs}


def to_repeat(options: Any, profile_list: Any) -> Any:
    """What the hub's own API may use again for a spawn that brings no options."""
    if not isinstance(options, Mapping):
        return options
    once = _GOOD_ONLY_ONCE - taken_by(profile_list)
    return {name: value for name, value in options.items() if name not in once}


def requested_facts(spawner: Any) -> dict[str, Any]:
    """Fields of the API's pod, for a start that has no pod yet. Its options may still be refused."""
    try:
        ours = without_profiles(spawner.user_options, spawner.profile_list)
        chosen = PodOptions.model_validate(
            {name: ours[name] for name in PodOptions.model_fields if name in ours}
        )
        gpu_type, count = split_gpu(chosen.gpu)
    except (AttributeError, ValueError, Refusal):
        return {}
    facts = {
        "gpu_type": gpu_type,
        "gpus": count,
        "nodes": chosen.nodes or 1,
        "profiling": bool(chosen.profiling),
    }
    return facts | workspace_facts(workspace_of_options(ours))


def split_gpu(gpu: str | None) -> tuple[str | None, int]:
    """A choice's type and count, or those of the first in a list."""
    name, _, count = (split_list(gpu)[0] or "cpu").replace(" ", "").lower().partition(":")
    return (None, 0) if name in ("cpu", "none") else (name, int(count or 1))


async def profiles_of(spawner: Any) -> list[Profile]:
    given = (
        await maybe_future(spawner.profile_list(spawner))
        if callable(spawner.profile_list)
        else spawner.profile_list
    )
    return with_profile_defaults(spawner, given)


def own_options(options: Mapping[str, Any], profiles: list[Profile], *, others_allowed: bool) -> PodOptions:
    """Check all the options, and return those that are not the profile's."""
    if not isinstance(options, Mapping):
        raise Refusal("bad_request", 'The options must be an object, such as {"gpu": "h100:2"}.')
    theirs = check_profile(options, profiles)
    ours = {
        name: value
        for name, value in options.items()
        if name not in theirs and (name in PodOptions.model_fields or not others_allowed)
    }
    try:
        return PodOptions.model_validate(ours)
    except ValidationError as error:
        raise bad_request(error, [*PodOptions.model_fields, *(sorted(theirs) if profiles else ())]) from None


def profile_in(options: Mapping[str, Any], profiles: list[Profile]) -> Profile | None:
    slug = options.get("profile")
    profile = next(
        (each for each in profiles if (each["slug"] == slug if slug else each.get("default"))), None
    )
    if profile is None and slug:
        listed = (
            f"The choices are: {', '.join(p['slug'] for p in profiles)}." if profiles else "Leave it out."
        )
        raise Refusal("no_such_profile", f"There is no profile {quoted(str(slug))}. {listed}", "profile")
    return profile


def profile_choices(options: Mapping[str, Any], profile: Profile) -> dict[str, str]:
    """What each of the profile's options comes to, with the defaults."""
    chosen = {}
    for name, option in profile.get("profile_options", {}).items():
        usual = next((key for key, each in option.get("choices", {}).items() if each.get("default")), None)
        if typed := options.get(f"{name}{UNLISTED}"):
            chosen[f"{name}{UNLISTED}"] = typed
        elif choice := options.get(name) or usual:
            chosen[name] = choice
    return chosen


def as_user_options(given: Mapping[str, str], profile: Profile | None) -> dict[str, str]:
    """Turn a request's `profile_options` into user options. Text that is no choice is the unlisted one, if allowed."""
    offered, chosen = (profile or {}).get("profile_options", {}), {}
    for key, value in given.items():
        if (option := offered.get(name := key.removesuffix(UNLISTED))) is None:
            listed = f"Its options are: {', '.join(offered)}." if offered else "Leave it out."
            message = f"The profile has no option {quoted(key)}. {listed}"
            raise Refusal("no_such_profile", message, "profile_options")
        is_unlisted = value not in option.get("choices", {}) and option["unlisted_choice"]["enabled"]
        chosen[f"{name}{UNLISTED}" if is_unlisted else key] = value
    return chosen


def check_profile(options: Mapping[str, Any], profiles: list[Profile]) -> set[str]:
    """Check the chosen profile and its options, and return the names of those options."""
    names = {"profile"}
    for name, option in (profile_in(options, profiles) or {}).get("profile_options", {}).items():
        choice, unlisted = options.get(name), options.get(f"{name}{UNLISTED}")
        choices = list(option.get("choices", {}))
        if unlisted and not (isinstance(unlisted, str) and option["unlisted_choice"]["enabled"]):
            raise Refusal(
                "no_such_profile", f"{name} takes only these choices: {', '.join(map(str, choices))}."
            )
        if choice and not unlisted and choice not in choices:
            listed = ", ".join(map(str, choices))
            raise Refusal(
                "no_such_profile", f"{quoted(str(choice))} is not a choice of {name}. Choose: {listed}."
            )
        names |= {name, f"{name}{UNLISTED}"}
    return names


async def still_on_offer(
    remembered: Mapping[str, Any], spawner: Any, settings: Settings, person: Person
) -> dict[str, Any]:
    """The remembered options that can be used again. A withdrawn profile or image gives way to the default."""
    try:
        theirs = check_profile(remembered, await profiles_of(spawner))
    except Refusal:
        theirs = set()
    kept = {name: value for name, value in remembered.items() if name in theirs or name == "gpu"}
    if "image" in remembered and "image" not in theirs:
        with suppress(Refusal):
            image = resolve_image(remembered["image"], settings, spawner.image, person.groups)
            if settings.images or not image.is_listed:
                kept["image"] = image.name
    return kept
