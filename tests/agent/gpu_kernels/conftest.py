from contextlib import ExitStack

import pytest

from tests.agent.gpu_kernels.site import Site


@pytest.fixture
def site(new_pod):
    with ExitStack() as stack:
        yield Site(new_pod, stack)
