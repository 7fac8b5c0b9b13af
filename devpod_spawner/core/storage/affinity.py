"""Where claims let a pod run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from devpod_spawner.core.objects import Node, Obj


@dataclass(frozen=True)
class VolumeAffinity:
    """A claim that only some nodes can mount: by where its volume is, or because one node has it."""

    claim: str
    terms: Sequence[Obj] = ()
    in_use_on: str | None = None

    def reaches_when_idle(self, node: Node) -> bool:
        return not self.terms or node.matches_any(self.terms)

    def reaches(self, node: Node) -> bool:
        return self.in_use_on in (None, node.name) and self.reaches_when_idle(node)

    def could_reach_a_new_node(self, pool_labels: Mapping[str, str]) -> bool:
        def is_possible(wanted: Obj) -> bool:
            if wanted["key"] in pool_labels and wanted["operator"] == "In":
                return pool_labels[wanted["key"]] in wanted["values"]
            return not wanted["key"].endswith(("hostname", "node"))

        return not self.in_use_on and any(
            not term.get("matchFields") and all(map(is_possible, term.get("matchExpressions", [])))
            for term in self.terms
        )

    @property
    def place(self) -> str:
        wanted = [e for term in self.terms for part in term.values() for e in part if e["operator"] == "In"]
        zones = [value for each in wanted if each["key"].endswith("zone") for value in each["values"]]
        others = [value for each in wanted for value in each["values"]]
        if zones:
            return f"in the zone {' or '.join(dict.fromkeys(zones))}"
        return f"on {' or '.join(dict.fromkeys(others)) or 'other nodes'}"


def volume_affinities(
    claim_names: Iterable[str],
    claims: Mapping[str, Obj],
    volume_terms: Mapping[str, Sequence[Obj]],
    node_using: Mapping[str, str],
) -> list[VolumeAffinity]:
    affinities = []
    for name in sorted(claim_names):
        if claim := claims.get(name):
            terms = volume_terms.get(claim["spec"].get("volumeName", ""), ())
            affinity = VolumeAffinity(name, terms, None if is_shareable(claim) else node_using.get(name))
            if affinity.terms or affinity.in_use_on:
                affinities.append(affinity)
    return affinities


def is_shareable(claim: Obj) -> bool:
    """Whether pods on several nodes can mount this claim at once."""
    return bool({"ReadWriteMany", "ReadOnlyMany"} & set(claim["spec"]["accessModes"]))
