"""What an admin or a group lead may do, and to whom."""

from collections.abc import Iterable
from dataclasses import dataclass

from devpod_spawner.core.api.results import Waiting
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.people import Person

_ASK = "Ask an administrator of the whole hub."


@dataclass(frozen=True)
class Reach:
    """The users that one of the hub's scopes covers."""

    everyone: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def covers(self, person: Person) -> bool:
        return self.everyone or person.name in self.users or not self.groups.isdisjoint(person.groups)

    def goes_beyond(self, user: str) -> bool:
        return self.everyone or bool(self.groups or self.users - {user})


@dataclass(frozen=True)
class Rights:
    """Whom one actor may see, manage and offboard."""

    actor: str
    see: Reach
    manage: Reach = Reach()
    offboard: Reach = Reach()
    overrules: bool = False
    """Whether they may give to one user what another would have had."""
    protected: frozenset[str] = frozenset()
    """The hub's admins, whom the actor may not act on. Empty if the actor is one."""

    def may_give_disks_of(self, person: Person) -> bool:
        return self.overrules and self.offboard.everyone and person.name not in self.protected

    def may_manage(self, person: Person) -> bool:
        return self.manage.everyone or (self.manage.covers(person) and person.name not in self.protected)

    def check_manage(self, person: Person) -> None:
        if not self.manage.covers(person):
            raise Refusal("forbidden", "Your role does not cover this user's pods and jobs.")
        if not self.may_manage(person):
            raise Refusal("forbidden", f"{person.name} is an administrator, and out of your reach. {_ASK}")

    def check_whole_hub(self) -> None:
        """Refuse a change that bears on everyone, such as to a node or a quota, to one who leads only some."""
        if not self.overrules:
            raise Refusal("forbidden", f"That takes the scope admin:servers over everyone. {_ASK}")

    def check_offboard(self, person: Person) -> None:
        if not self.offboard.covers(person):
            raise Refusal("forbidden", "Blocking and offboarding take the scope delete:users over this user.")
        self._check_unprotected(person)
        if person.name == self.actor:
            raise Refusal("conflict", "You cannot do that to yourself. Ask another administrator.")

    def check_handover(self, *parties: Person) -> None:
        """The receiver counts too: their pods would run whatever the disk holds."""
        if not (self.overrules and self.offboard.everyone):
            raise Refusal(
                "forbidden", "Giving a disk takes the scopes delete:users and admin:servers over everyone."
            )
        for person in parties:
            self._check_unprotected(person)

    def _check_unprotected(self, person: Person) -> None:
        if person.name in self.protected:
            raise Refusal("forbidden", f"{person.name} is an administrator: only another can do that.")

    def check_lifting(self, blocked_by: str) -> None:
        if not self.offboard.everyone and blocked_by != self.actor:
            raise Refusal("forbidden", f"Someone else blocked this user. {_ASK}")

    def check_exempt(self, person: Person, gpu_type: str | None, waiting_for_it: Iterable[Person]) -> None:
        if self.overrules:
            return
        if person.name == self.actor:
            raise Refusal("forbidden", f"You cannot exempt your own pod. {_ASK}")
        if gpu_type and not all(map(self.manage.covers, waiting_for_it)):
            raise Refusal("forbidden", f"People outside your groups are waiting for {gpu_type}. {_ASK}")

    def check_change_of_exemption(self, given_by: str | None) -> None:
        if not self.overrules and given_by != self.actor:
            raise Refusal("forbidden", f"Someone else gave this exemption. {_ASK}")

    def check_move(self, request: Waiting, to: str, last_moved_by: str | None) -> None:
        """Refuse a move in the queue. An actor who cannot overrule may only send a request back, and undo that."""
        if self.overrules:
            return
        if to == "front":
            raise Refusal("forbidden", f"That would put it ahead of other groups' requests. {_ASK}")
        if request.moved and last_moved_by != self.actor:
            raise Refusal("forbidden", f"Someone else moved this request to the {request.moved}. {_ASK}")
