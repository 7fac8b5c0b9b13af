"""The doctor's one finding that takes breaking the whole cluster. The others are in tests/lab."""

DEFAULT = "storageclass.kubernetes.io/is-default-class"


def test_a_cluster_with_no_default_class_is_a_fault_until_its_fix_is_applied(sandbox, new_user):
    admin = new_user("admin")

    def storage_faults():
        found = admin.api.post("admin/doctor").raise_for_status().json()
        return [each for each in found if (each["check"], each["status"]) == ("storage", "fault")]

    sandbox.kubectl("annotate", "storageclass", sandbox.shared_class, f"{DEFAULT}=false", "--overwrite")
    try:
        (fault,) = storage_faults()
    finally:
        sandbox.kubectl("annotate", "storageclass", sandbox.shared_class, f"{DEFAULT}=true", "--overwrite")
    assert fault["reason"] == "no_default_class"
    assert f"{DEFAULT}=true --overwrite" in fault["fix"]
    assert not storage_faults()
