"""Seeded graphs of shared and cyclic values, saved from one namespace and loaded into another."""

import random
import sys
import types

import pytest

from devpod_spawner.agent.variables.loading import load
from devpod_spawner.agent.variables.saving import save

CELL = """
class Node:
    def __init__(self, name): self.name, self.links = name, set()
    def __hash__(self): return hash(self.name)
class Unloadable:
    def __reduce__(self): return int, ("x",)
"""


@pytest.fixture
def old(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec(CELL, vars(main))
    return main


def carry(old, variables, folder):
    contents, new = save(old, variables, folder, 2**30), types.ModuleType("__main__")
    loaded = load(new, folder, contents.records)
    vars(new).update(loaded.values)
    return new, contents.unsaved | loaded.failed


@pytest.mark.parametrize("seed", range(20))
def test_a_name_is_lost_only_if_it_reaches_a_bad_value_and_the_rest_keep_their_shape(old, tmp_path, seed):
    chance = random.Random(seed)
    nodes = [chance.choice([list, dict, lambda: old.Node("n")])() for _ in range(20)]
    bad = [(each for each in ()), old.Unloadable()]

    def children(node):
        return node if type(node) is list else list(node.values()) if type(node) is dict else node.links

    for node in nodes:
        links = chance.choices(nodes + bad, k=chance.randrange(3))
        if type(node) is list:
            node += links
        else:
            (node if type(node) is dict else vars(node)).update(
                enumerate(links) if type(node) is dict else {"links": links}
            )
    new, lost = carry(old, {f"v{at}": node for at, node in enumerate(nodes)}, tmp_path)
    for at, node in enumerate(nodes):
        reached = [node]
        for each in reached:
            reached += [] if each in bad else [c for c in children(each) if id(c) not in map(id, reached)]
        assert (f"v{at}" in lost) == any(each in bad for each in reached) != hasattr(new, f"v{at}")
        if f"v{at}" not in lost:
            wanted = [id(getattr(new, f"v{[*map(id, nodes)].index(id(each))}")) for each in children(node)]
            assert [*map(id, children(getattr(new, f"v{at}")))] == wanted
