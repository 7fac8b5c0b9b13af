"""docs/settings.md, from the traits of DevPod and the models of their keys."""

import json
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from devpod_spawner import DevPod, DevPodGitHubAuthenticator, DevPodSpawner
from devpod_spawner.core.settings.devpod import Settings, Toleration
from devpod_spawner.hub.config.operator_config import UNSUPPORTED
from devpod_spawner.hub.settings import section_in
from manual.reference.markdown import table

_WORDS = {"str": "text", "int": "number", "float": "number", "bool": "true or false", "timedelta": "duration"}


def parts() -> dict[str, object]:
    traits = DevPod.class_traits(config=True)
    ours = {name: traits[name] for name in vars(DevPod) if name in traits}
    spawner = DevPodSpawner.__new__(DevPodSpawner)
    return {
        "overview": table(
            ("Setting", "Default", "Meaning"),
            [(_link(name, trait), _trait_default(trait), trait.help) for name, trait in ours.items()],
        ),
        "sections": "\n\n".join(
            _section(name, trait.metadata["section"])
            for name, trait in ours.items()
            if "section" in trait.metadata
        ),
        "admin_teams": DevPodGitHubAuthenticator.admin_teams.help,
        "start_timeout": spawner.trait_defaults("start_timeout"),
        "delete_grace_period": spawner.trait_defaults("delete_grace_period"),
        "unsupported": "\n".join(
            f"| `{name}` | {why[0].upper()}{why[1:]}. |" for name, why in UNSUPPORTED.items()
        ),
    }


def _link(name: str, trait: Any) -> str:
    return f"[`{name}`](#{name})" if "section" in trait.metadata else f"`{name}`"


def _trait_default(trait: Any) -> str:
    return f"`{trait.default()}`" if trait.default() else ""


def _section(name: str, model: type[BaseModel]) -> str:
    has_entries = "dict[" in str(Settings.model_fields[name].annotation)
    pieces = [f"### {name}", "The keys of each entry:" if has_entries else "Its keys:", _keys(model)]
    inner = {key: section_in(field.annotation) for key, field in model.model_fields.items()}
    for each in dict.fromkeys(found for found in inner.values() if found not in (None, Toleration)):
        places = ", ".join(f"`{key}`" for key, found in inner.items() if found is each)
        pieces += [f"The keys of an entry in {places}:", _keys(each)]
    return "\n\n".join(pieces)


def _keys(model: Any) -> str:
    rows = [
        (f"`{key}`", _kind(field.annotation), _default(field), field.description or "")
        for key, field in model.model_fields.items()
    ]
    return table(("Key", "Type", "Default", "Meaning"), rows)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "" if "Default:" in (field.description or "") else "required"
    default = field.get_default(call_default_factory=True)
    value = to_jsonable_python(default)
    if value in (None, [], {}) or isinstance(default, BaseModel):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _kind(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kind(arguments[0])
    if origin in (Union, UnionType):
        return " or ".join(_kind(each) for each in arguments if each is not NoneType)
    if origin is Literal:
        return " or ".join(f"`{each}`" for each in arguments)
    if origin is list:
        return "tolerations" if arguments[0] is Toleration else "list"
    return "mapping" if origin is dict or section_in(annotation) else _WORDS[annotation.__name__]
