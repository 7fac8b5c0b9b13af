import pytest


@pytest.fixture
def hub_user(hub):
    """Signs a user in to the module's hub, which the test leaves empty."""
    with hub.users() as sign_in:
        yield sign_in
