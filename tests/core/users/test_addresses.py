"""Which addresses the operator's list lets in. Nothing here is sent."""

import pytest
from pydantic import ValidationError

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.settings.notify import NotifySettings
from devpod_spawner.core.users.addresses import read_address

SLACK = "https://hooks.slack.com/services/T0/B0/s3cr3t"
TEAMS = (
    "https://lab.01.environment.api.powerplatform.com:443/powerautomate/automations/direct/workflows/w0"
    "/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=s3cr3t"
)
MAIL = {"smtp_url": "mailto://mail.test?from=hub@example.org", "email_domains": ["example.org", "*.uni.test"]}
ALL = NotifySettings(
    **MAIL,
    services=["slack", "teams", "discord", "google_chat", "telegram", "ntfy"],
    servers={
        "https://chat.test/mm/hooks/": "mattermost",
        "http://push.test:8080/": "ntfy",
        "https://bot.test/in/": "json",
    },
)


@pytest.mark.parametrize(
    ("typed", "service", "shown"),
    [
        (" Ada.L+gpu@Example.ORG\r\n", "email", "Ada.L+gpu@example.org"),
        ("<mailto:o'neil@cs.uni.test>", "email", "o'neil@cs.uni.test"),
        (f"{SLACK}/", "slack", "hooks.slack.com"),
        (TEAMS, "teams", "lab.01.environment.api.powerplatform.com"),
        ("tgram://123:s3cr3t/-100", "telegram", "api.telegram.org"),
        ("https://bot.test/in/", "json", "bot.test"),
    ],
)
def test_an_address_is_taken_as_people_paste_it_and_only_where_it_is_listed(typed, service, shown):
    address = read_address(typed, ALL)
    assert (address.service, address.shown) == (service, shown)
    assert "s3cr3t" not in repr(address)
    with pytest.raises(Refusal, match="sends no notices out"):
        read_address(typed, NotifySettings())


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "ada@other.test",
        "ada@example.org.other.test",
        "ada@notuni.test",
        "ada@example.org,bob@other.test",
        "ada@example.org?smtp=other.test",
        "ada%other.test@example.org",
        "ada@example.org\nBcc: bob@other.test",
        "mailto://ada:s3cr3t@example.org",
        "json://other.test/s3cr3t",
        "slack://T0/B0/s3cr3t",
        f"{SLACK}?template=/a/file",
        f"{SLACK} json://other.test",
        f"{TEAMS}&redirect=yes",
        f"{TEAMS}%26template=file",
        SLACK.replace("https", "http"),
        SLACK.replace(".com", ".com.other.test"),
        SLACK.replace(".com", ".com@other.test"),
        "https://ntfy.sh/s3cr3t?attach=http://other.test",
        "https://bot.test/in/../admin",
        "https://bot.test/in/%2e%2e/admin",
        "https://bot.test/inner",
        "https://bot.test/in/s3cr3t?port=1",
        "http://push.test:80801/s3cr3t",
        "https://chat.test/mm/hooks/",
    ],
)
def test_any_other_is_refused_with_the_choices_and_is_not_repeated(typed):
    with pytest.raises(Refusal, match=r"E-mail, as NAME@example\.org; .*Slack") as refused:
        read_address(typed, ALL)
    assert "s3cr3t" not in refused.value.message


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"smtp_url": MAIL["smtp_url"]}, "go together"),
        (MAIL | {"smtp_url": "mailto://mail.test/all@example.org?from=hub@example.org"}, "must be like"),
        (MAIL | {"smtp_url": "mailto://mail.test?from=hub@example.org&cc=all@example.org"}, "no to, cc"),
        (MAIL | {"email_domains": ["*example.org"]}, "must be like"),
        ({"servers": {"https://bot.test": "json"}}, "end in /"),
        ({"servers": {"https://chat.test/": "mattermost"}}, "end in /hooks/"),
        ({"servers": {"https://push.test/ntfy/": "ntfy"}}, "no path"),
    ],
)
def test_a_list_that_would_allow_more_than_it_seems_to_is_refused(given, problem):
    with pytest.raises(ValidationError, match=problem):
        NotifySettings(**given)
