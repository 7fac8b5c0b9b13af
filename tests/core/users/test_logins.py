from datetime import timedelta

import pytest

from devpod_spawner.control.users.logins import Logins
from devpod_spawner.core.errors import Refusal
from tests.core.values import NOON

LATE = NOON + timedelta(minutes=10)


def reason(function, *arguments):
    with pytest.raises(Refusal) as refused:
        function(*arguments)
    return refused.value.reason


@pytest.fixture
def logins():
    return Logins()


@pytest.fixture
def login(logins):
    return logins.begin("laptop", "192.0.2.1", NOON)


def test_an_approval_is_made_once_and_collected_once(logins, login):
    assert logins.collect(login.device_code, NOON) is None
    logins.decide(f" {login.user_code.lower().replace('-', ' ')}", "ada", NOON)
    assert reason(logins.decide, login.user_code, "bob", NOON) == "no_such_code"
    assert reason(logins.collect, login.user_code, NOON) == "login_expired"
    assert logins.collect(login.device_code, NOON).approved_by == "ada"
    assert reason(logins.collect, login.device_code, NOON) == "login_expired"


def test_a_denial(logins, login):
    logins.decide(login.user_code, None, NOON)
    assert reason(logins.collect, login.device_code, NOON) == "login_denied"


def test_a_code_expires_approved_or_not(logins, login):
    assert reason(logins.find, login.user_code, LATE) == "no_such_code"
    logins.decide(login.user_code, "ada", NOON)
    assert reason(logins.collect, login.device_code, LATE) == "login_expired"


def test_one_address_cannot_crowd_out_others(logins):
    for _ in range(200):
        logins.begin("", "192.0.2.1", NOON)
    assert reason(logins.begin, "", "192.0.2.1", NOON) == "too_many_requests"
    assert logins.begin("", "192.0.2.2", NOON).expires_at == LATE
    assert logins.begin("", "192.0.2.1", LATE).address == "192.0.2.1"
