"""A release's values before and after the move."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ...errors import DevPodError
from .values import Values, at, entries, is_for_the_chart, merge

OUR_CONFIG = "zz-devpod"
GUIDE = "docs/moving-from-z2jh.md"
# What helm-values/base.yaml sets that a hub may have set otherwise.
BASE: Values = {
    "hub": {
        "config": {"JupyterHub": {"authenticator_class": "devpod-github"}},
        "allowNamedServers": True,
        "networkPolicy": {"egress": []},
    },
    "proxy": {"chp": {"networkPolicy": {"egress": []}}},
    "singleuser": {
        "cpu": {"guarantee": 0.5},
        "memory": {"guarantee": "2G", "limit": "8G"},
        "startTimeout": 3600,
        "cloudMetadata": {"blockWithIptables": False},
    },
    "cull": {"enabled": False},
    "scheduling": {"userScheduler": {"enabled": False}},
    "prePuller": {"hook": {"enabled": False}, "extraTolerations": []},
}
_SPAWNER_SECTIONS = ("DevPodSpawner", "KubeSpawner", "Spawner")


@dataclass(frozen=True)
class Move:
    """A release's values: `old` from before base.yaml, `site` from after it, and `new` all of them merged."""

    old: Values
    site: Values
    new: Values

    @classmethod
    def of(cls, files: Sequence[Values]) -> Move:
        """Sort the files' values. A missing base.yaml is taken to come before the first file with our settings."""
        if not any(map(is_for_the_chart, files)):
            raise DevPodError(
                "These files have no values for the JupyterHub chart, such as `hub` or `singleuser`. "
                "`helm get values RELEASE -o yaml` prints yours.",
                "bad_values",
            )
        base = next((n for n, each in enumerate(files) if at(each, f"hub.extraConfig.{OUR_CONFIG}")), None)
        ours = next((n for n, each in enumerate(files) if n and at(each, "hub.config.DevPod")), len(files))
        before, after = (files[:ours], files[ours:]) if base is None else (files[:base], files[base + 1 :])
        old, site = (reduce(merge, part, Values()) for part in (before, after))
        new = reduce(merge, [BASE if base is None else files[base], *after], old)
        return cls(old, site, new)

    def spawner(self, name: str, chart_key: str = "") -> Any:
        """A setting of KubeSpawner's. `hub.config` wins over the chart's own key for it."""
        given = (at(self.new, f"hub.config.{section}.{name}") for section in _SPAWNER_SECTIONS)
        usual = at(self.new, f"singleuser.{chart_key}") if chart_key else None
        return next((each for each in given if each is not None), usual)

    def ours(self, path: str, default: Any = None) -> Any:
        return at(self.new, f"hub.config.DevPod.{path}", default)

    @property
    def profiles(self) -> list[Values]:
        return entries(self.spawner("profile_list", "profileList"))

    @property
    def overrides(self) -> list[Values]:
        """All that any profile or group changes."""
        of_groups = [at(each, "spawner_override", {}) for each in entries(self.spawner("group_overrides"))]
        return [*of_groups, *(each for profile in self.profiles for each in overrides_of(profile))]

    @property
    def code(self) -> dict[str, str]:
        """The operator's Python, by its key in the values."""
        pieces = {f"hub.extraConfig.{k}": text for k, text in at(self.new, "hub.extraConfig", {}).items()}
        pieces["hub.extraConfig"] = at(self.new, "hub.extraConfig", "")
        for key, file in at(self.new, "hub.extraFiles", {}).items():
            if "jupyterhub_config.d/" in at(file, "mountPath", ""):
                pieces[f"hub.extraFiles.{key}"] = at(file, "stringData", "")
        pieces.pop(f"hub.extraConfig.{OUR_CONFIG}", None)
        return {key: text for key, text in pieces.items() if isinstance(text, str)}

    def in_code(self, pattern: str) -> Iterator[str]:
        """Where the operator's Python has this, outside comments. The text itself may hold a secret."""
        for key, text in self.code.items():
            lines = (line.partition("#")[0] for line in text.split("\n"))
            if number := next((n for n, line in enumerate(lines, 1) if re.search(pattern, line)), None):
                yield f"{key}, line {number}"


def overrides_of(profile: Values) -> list[Values]:
    options = entries(profile.get("profile_options"))
    choices = [c for o in options for c in (*entries(o.get("choices")), at(o, "unlisted_choice", {}))]
    return [at(each, "kubespawner_override", {}) for each in (profile, *choices)]
