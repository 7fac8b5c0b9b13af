import pytest

from tests.helm.charts import CHART, HelmError, one, render

SCHEDULED = {"schedule": "17 3 * * *", "image": "hub:1", "volume": {"nfs": {"server": "nas", "path": "/b"}}}


def test_a_backup_is_scheduled_only_when_asked_and_gets_no_rights_but_the_key():
    assert "CronJob" not in {each["kind"] for each in render(CHART)}
    job = one(render(CHART, values={"backup": SCHEDULED}), "CronJob")["spec"]["jobTemplate"]
    pod = job["spec"]["template"]["spec"]
    assert pod["volumes"] == [{"name": "backups", **SCHEDULED["volume"]}]
    assert pod["automountServiceAccountToken"] is False
    assert pod["containers"][0]["command"] == ["devpodctl", "admin", "backup", "/backups/", "--keep=14"]


@pytest.mark.parametrize("change", [{"volume": {}}, {"volume": {"emptyDir": {}}}, {"image": ""}, {"keep": 0}])
def test_a_schedule_that_would_keep_nothing_is_refused(change):
    with pytest.raises(HelmError, match=rf"backup.{next(iter(change))}"):
        render(CHART, values={"backup": SCHEDULED | change})
