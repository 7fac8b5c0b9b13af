import pytest

from devpod_spawner.hub.config import options

PROFILES = [{"profile_options": {"disk": {}, "profiling": {}}}]


@pytest.mark.parametrize(("name", "value"), [("disk", "(scratch)"), ("nodes", "2"), ("profiling", "on")])
def test_a_profiles_option_is_not_read_as_ours(name, value):
    form = {"profile": ["big"], f"profile-option-big--{name}": [value]}
    assert options.from_form(form) == {"profile": "big", name: value}
    assert options.from_form({name: [value]}) != {name: value}


def test_a_profiles_choice_is_repeated_and_ours_is_not():
    given = {"gpu": "h100", "disk": "large", "persist": False}
    assert options.to_repeat(given, []) == {"gpu": "h100"}
    assert options.to_repeat(given, PROFILES) == {"gpu": "h100", "disk": "large"}
    assert options.without_profiles(given, PROFILES) == {"gpu": "h100", "persist": False}


def test_the_fields_that_a_profile_form_has_for_itself_are_no_options():
    form = {"gpu": ["cpu"], "profile": ["big"], "select-profile": ["big"], "repo": ["org/name"]}
    assert options.from_form(form, drop_unknown=True) == {"gpu": "cpu", "profile": "big"}
