import os

import pytest

from sandbox.host.tools import client_tools
from sandbox.layout import own_cache


@pytest.fixture(scope="session", autouse=True)
def _helm_on_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{client_tools(own_cache())}:{os.environ['PATH']}")
        yield
