"""The callers of the access table, and the owner's things that they try."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import cached_property

import httpx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from devpod_spawner.core.containers import main_container
from sandbox.accounts import sign_in
from tests.support import unique, wait_until

API = "api/devpod/v1/"
FUZZER = "fuzzer"
LEADS_OF = {"vision": "vision-leads", "speech": "speech-leads"}
LEAD_SCOPES = ("read:servers", "delete:servers")
# In the owner's command, and in the names of their secret, key, disk and snapshot.
PRIVATE = "private7"
SECRET = "never-shown-again"


def public_key():
    key = Ed25519PrivateKey.generate().public_key()
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


class World:
    """`world[name]` fills `{name}` in the table. What is called `new_…` is made for that one request."""

    def __init__(self, sandbox, hub, stack):
        self._sandbox, self._hub, self._stack = sandbox, hub, stack
        self.owner = unique("owner")
        teams = {
            "owner": ["vision"],
            "other": ["vision"],
            "lead": [LEADS_OF["vision"]],
            "outside_lead": [LEADS_OF["speech"]],
            "admin": ["admins"],
        }
        self.names = {caller: unique("user") for caller in teams} | {"owner": self.owner}
        self.browsers = {}
        for caller, name in self.names.items():
            sandbox.github.set_teams(name, teams[caller])
            self.browsers[caller] = stack.enter_context(closing(sign_in(hub.url, name)))
            self.browsers[caller].follow_redirects = False
        self.tokens = {caller: self.token_of(caller) for caller in self.names}
        self.http = stack.enter_context(httpx.Client(base_url=f"{hub.url}/hub/", timeout=60, trust_env=False))
        self._start_the_owners_work()
        self.tokens |= {"nobody": None, "pod": self._pods_token(), "revoked": self._revoked_token()}

    def __getitem__(self, name):
        return getattr(self, name)

    def token_of(self, caller):
        return _json(self.browsers[caller].post(f"api/users/{self.names[caller]}/tokens"))["token"]

    def with_token(self, token, method, path, headers=(), **options):
        self.http.cookies.clear()
        signed = {"Authorization": f"token {token}"} if token else {}
        return self.http.request(method, path, headers=signed | dict(headers), **options)

    def _as_owner(self, method, path, **body):
        return _json(self.with_token(self.tokens["owner"], method, API + path, json=body or None))

    def _until(self, path, state):
        wait_until(lambda: self._as_owner("GET", path)["state"] == state, 240, f"{path} to be {state}")

    def _start_the_owners_work(self):
        self._as_owner("PUT", f"secrets/variables/{PRIVATE}", value=SECRET)
        self._as_owner("POST", "keys", key=public_key(), title=PRIVATE)
        self._as_owner("POST", "pods", name="work", gpu="h100", duration="1h")
        command = ["sh", "-c", f"echo {PRIVATE}; exec sleep 3000"]
        self.job = self._as_owner("POST", "jobs", command=command, gpu="h100", duration="1h")["id"]
        self._as_owner("POST", "disks", name=PRIVATE, size="1Gi")
        self._until(f"disks/{PRIVATE}", "ready")
        self._as_owner("POST", f"disks/{PRIVATE}/snapshots", name=PRIVATE)
        self._until(f"disk-snapshots/{PRIVATE}", "ready")
        self._until("pods/work", "running")
        self._until(f"jobs/{self.job}", "running")

    def _pods_token(self):
        name = self._as_owner("GET", "pods/work")["kubernetes_name"]
        variables = main_container(json.loads(self._hub.kubectl("get", "pod", name, "--output=json")))["env"]
        return next(each["value"] for each in variables if each["name"] == "JUPYTERHUB_API_TOKEN")

    def _revoked_token(self):
        """An admin's, which could do the most, and which the hub has seen in use."""
        token = self.token_of("admin")
        _json(self.with_token(token, "GET", f"{API}admin/summary"))
        self.with_token(token, "DELETE", f"{API}token").raise_for_status()
        return token

    @property
    def name(self):
        return unique("n")

    @property
    def key(self):
        return public_key()

    @property
    def tomorrow(self):
        return (datetime.now(UTC) + timedelta(days=1)).isoformat()

    @property
    def new_job(self):
        return self._as_owner("POST", "jobs", command=["true"], gpu="h100", at=self.tomorrow)["id"]

    @cached_property
    def waiting_job(self):
        """For every GPU, so it waits. Being preemptible, it is promised nothing that an extension would break."""
        return self._as_owner("POST", "jobs", command=["true"], gpu="h100:64", preemptible=True)["id"]

    @property
    def new_pod(self):
        return self._as_owner("POST", "pods", name=self.name, gpu="h100", at=self.tomorrow)["name"]

    @cached_property
    def guest(self):
        return self.new_member

    @property
    def shared_port(self):
        return str(self._as_owner("POST", "pods/work/shares", user=self.guest, port=7860)["port"])

    @property
    def new_share(self):
        return self._as_owner("POST", "pods/work/shares", user=self.guest, port=7861)["id"]

    @property
    def new_key(self):
        return self._as_owner("POST", "keys", key=public_key())["id"]

    @property
    def new_variable(self):
        return self._as_owner("PUT", "secrets/variables/SPARE", value=SECRET)["name"]

    @property
    def hooks(self):
        return self._hub.hooks

    @property
    def new_target(self):
        return self._as_owner("POST", "notify/targets", address=self.hooks + SECRET, name="spare", when=[])[
            "name"
        ]

    @property
    def new_registry(self):
        return self._as_owner("PUT", "secrets/registries/spare.invalid", username="a", password=SECRET)[
            "name"
        ]

    @property
    def new_disk(self):
        return self._as_owner("POST", "disks", name=self.name, size="1Gi")["name"]

    @property
    def new_snapshot(self):
        return self._as_owner("POST", f"disks/{PRIVATE}/snapshots", name=self.name)["name"]

    @property
    def new_member(self):
        name = unique("user")
        self._sandbox.github.set_teams(name, ["vision"])
        sign_in(self._hub.url, name).close()
        return name

    @property
    def new_blocked_member(self):
        name, why = self.new_member, {"reason": "For the test."}
        self.browsers["admin"].post(f"{API}admin/users/{name}/block", json=why).raise_for_status()
        return name

    @property
    def new_deleted_member(self):
        name = self.new_member
        self.browsers["admin"].delete(f"api/users/{name}").raise_for_status()
        return name

    @property
    def new_left_disk(self):
        user = self._hub.user()
        claim = _json(user.api.post("disks", json={"name": "left", "size": "1Gi"}))["claim"]
        admin = self.browsers["admin"]
        admin.delete(f"api/users/{user.name}").raise_for_status()
        wait_until(lambda: claim in admin.get(f"{API}admin/disks").text, 60, "the disk to be left behind")
        return claim

    @property
    def spare_node(self):
        return self._sandbox.nodes[-1]

    @property
    def next_year(self):
        return (datetime.now(UTC) + timedelta(days=365)).isoformat()

    @property
    def group(self):
        return f"{self._sandbox.github.organization}:vision"

    def _new_window(self, path, **body):
        body |= {"at": self.next_year, "duration": "1h", "reason": "For the test."}
        return _json(self.browsers["admin"].post(f"{API}admin/{path}", json=body))["id"]

    @property
    def new_maintenance(self):
        return self._new_window("maintenance", nodes=[self.spare_node])

    @property
    def new_reservation(self):
        return self._new_window("reservations", group=self.group, gpu="h100:1")

    @property
    def new_bad_node(self):
        path = f"{API}admin/nodes/{self.spare_node}/out"
        self.browsers["admin"].post(path, json={"reason": "For the test."}).raise_for_status()
        return self.spare_node

    @property
    def new_quota(self):
        body = {"name": self.guest, "limits": {"gpus": 1}, "reason": "For the test."}
        return _json(self.browsers["admin"].post(f"{API}admin/quotas", json=body))[0]["name"]

    @property
    def only_news(self):
        """Takes the earlier announcements down, as only a few may be up."""
        admin, path = self.browsers["admin"], f"{API}admin/announcements"
        for each in _json(admin.get(path)):
            admin.delete(f"{path}/{each['id']}").raise_for_status()
        return "News."

    @property
    def new_announcement(self):
        body = {"message": self.only_news}
        return _json(self.browsers["admin"].post(f"{API}admin/announcements", json=body))["id"]

    @property
    def new_device_code(self):
        return _json(self.with_token(None, "POST", f"{API}login"))["device_code"]

    @property
    def new_user_code(self):
        return _json(self.with_token(None, "POST", f"{API}login"))["user_code"]


def _json(answer):
    assert answer.is_success, f"{answer.request.method} {answer.url.path}: {answer.status_code} {answer.text}"
    return answer.json()
