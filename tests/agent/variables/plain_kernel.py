"""A kernel's life without Jupyter, on any Python: restore, run one cell, save. The cell finds the note in `__note__`.

python -m tests.agent.variables.plain_kernel CELL_FILE
"""

import sys
import types
from pathlib import Path

from devpod_spawner.agent.variables.keeper import Keeper
from devpod_spawner.agent.variables.store import Store


def shell_of(main):
    extensions = types.SimpleNamespace(loaded=set())
    return types.SimpleNamespace(
        user_module=main, user_ns=vars(main), user_ns_hidden={}, extension_manager=extensions
    )


def live(cell):
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    keeper = Keeper(shell_of(main), Store({"DEVPOD_VARIABLES": str(Path("saves").absolute())}))
    keeper.open("key", is_clean=False)
    print(keeper.note)
    main.__note__, source = keeper.note, Path(cell).read_text()
    keeper.surroundings.note_cell(source)
    exec(compile(source, cell, "exec"), vars(main))
    keeper.note_settings()
    keeper.save("key")


if __name__ == "__main__":
    this = sys.modules["__main__"]  # or its globals would end with the swap
    live(sys.argv[1])
