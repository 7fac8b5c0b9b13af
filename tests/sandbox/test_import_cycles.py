"""The contract that keeps import cycles out."""

from grimp import ImportGraph

from sandbox.checks.import_cycles import NoCycles


def test_a_cycle_is_named_in_the_order_of_its_imports():
    graph, contract = ImportGraph(), NoCycles("cycles", {}, {})
    graph.add_import(importer="a", imported="b")
    graph.add_import(importer="b", imported="c")
    assert contract.check(graph, verbose=False).kept

    graph.add_import(importer="c", imported="a")
    check = contract.check(graph, verbose=False)
    assert not check.kept
    assert "".join(check.metadata["cycle"]) in "abcabc"
