// Everyone's disks: giving one to another user, and deleting those that deleted users left.

import { choose, chosen, query } from "./choices.js";
import { ask, field, reasonField } from "./dialog.js";
import { actionsColumn, button, dataTable, note, pager, userText } from "./parts.js";
import { patch } from "./patch.js";
import { api } from "../lib/api.js";
import { bytes, code, el } from "../lib/view.js";

const PER_PAGE = 20;

function give({ claim, owner, disk }) {
  async function act({ user, name, reason }) {
    const given = await api(`admin/disks/${claim}/give`, "POST", { user, name, reason, set_aside: true });
    const theirs = given.set_aside_as ? ` The disk that had that name is now ${given.set_aside_as}.` : "";
    return `${claim} is now ${given.owner}'s disk ${given.disk}.${theirs}`;
  }
  ask({
    title: `Give ${owner}'s ${disk} disk away`,
    text: "Its new owner gets all its files, and the old one loses them. Nothing may be using it. Its snapshots stay behind.",
    fields: [
      field("user", "To", "Their whole name on this hub.", { pattern: ".*\\S.*" }),
      field("name", "Name", "If they have a disk of this name, they keep that as NAME-old.", { value: disk }),
      reasonField("Both users are told, and it goes in the audit log."),
    ],
    label: "Give",
    act,
  });
}

function remove({ claim, owner, disk }) {
  async function act({ typed, reason }) {
    if (typed !== claim) throw Object.assign(new Error(`To delete this disk, type ${claim}.`), { field: "typed" });
    await api(`admin/disks/${claim}?${new URLSearchParams({ reason })}`, "DELETE");
    return `Deleted ${claim}.`;
  }
  ask({
    title: `Delete ${owner}'s ${disk} disk`,
    text: "This deletes its files for good.",
    fields: [field("typed", "Claim", `Type ${claim} to go on.`), reasonField("It goes in the audit log.")],
    label: "Delete",
    danger: true,
    act,
  });
}

const buttons = (disk) => [
  disk.may_give && button("Give", disk.claim, () => give(disk)),
  disk.owner_is_deleted && button("Delete", disk.claim, () => remove(disk), "btn-outline-danger"),
];

const COLUMNS = [
  { title: "Owner", cell: (disk) => [el("div", {}, userText(disk.owner)), note(disk.owner_is_deleted && "deleted")] },
  { title: "Disk", cell: (disk) => (disk.snapshot ? `${disk.disk} (snapshot ${disk.snapshot})` : disk.disk) },
  { title: "Claim", cell: (disk) => code(disk.claim) },
  { title: "Used", cell: (disk) => disk.used_bytes !== null && bytes(disk.used_bytes) },
  { title: "Size", cell: (disk) => bytes(disk.size_bytes) },
  actionsColumn(buttons),
];

const offset = () => (chosen.disk_page - 1) * PER_PAGE;

export const usersDisks = {
  // One more than a page tells whether there is a next.
  path: () => `disks?${query({ everyone: true, search: chosen.disk_search, offset: offset(), limit: PER_PAGE + 1 })}`,
  draw(disks) {
    const turnTo = (page) => choose({ disk_page: page });
    if (!disks.length && offset()) return turnTo(1);
    const none = chosen.disk_search ? "No disk matches." : "Nobody has a disk yet.";
    const pages = { total: offset() + disks.length, page: Number(chosen.disk_page), perPage: PER_PAGE, turnTo, exact: false };
    patch("disks", dataTable(COLUMNS, disks.slice(0, PER_PAGE), (disk) => disk.claim, none), pager("disks", pages));
  },
};
