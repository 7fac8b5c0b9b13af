"""A contract for import-linter, whose own contracts find cycles only between packages."""

from graphlib import CycleError, TopologicalSorter

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    """No module imports itself through others."""

    def check(self, graph: ImportGraph, verbose: bool, **_: object) -> ContractCheck:
        imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
        # The root loads its public names on first use, and is imported only for its version.
        imports["devpod_spawner"] = set()
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check: ContractCheck) -> None:
        output.print_error(" ->\n".join(check.metadata["cycle"]))
