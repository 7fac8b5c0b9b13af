// Who is kept out of the hub: blocking, unblocking, and undoing a deletion.

import { ask, field, reasonField } from "./dialog.js";
import { actionsColumn, button, dataTable, moment, userText } from "./parts.js";
import { patch } from "./patch.js";
import { api } from "../lib/api.js";

const STATES = {
  blocked: "Blocked",
  deleted: "Deleted",
  left: "Not a member",
  sign_in_needed: "Must sign in",
  unchecked: "Unchecked",
};
const WAYS_BACK = {
  blocked: { action: "unblock", label: "Unblock", text: "They can sign in again, and their waiting work can start." },
  deleted: { action: "undelete", label: "Undelete", text: "They get their account back, with its disks, keys and secrets." },
};

const post = (user, action, reason) => api(`admin/users/${encodeURIComponent(user)}/${action}`, "POST", { reason });

export function block() {
  async function act({ user, reason }) {
    await post(user, "block", reason);
    return `Blocked ${user}.`;
  }
  ask({
    title: "Block a user",
    text: "Refuses their sign-ins, tokens and SSH keys, and holds their waiting work, until you unblock them. What runs goes on.",
    fields: [field("user", "User", "Their whole name on this hub.", { pattern: ".*\\S.*" }), reasonField()],
    label: "Block",
    danger: true,
    act,
  });
}

function wayBack({ user, state }) {
  if (!WAYS_BACK[state]) return [];
  const { action, label, text } = WAYS_BACK[state];
  async function act({ reason }) {
    await post(user, action, reason);
    return `${user} is back.`;
  }
  return [button(label, user, () => ask({ title: `${label} ${user}`, text, fields: [reasonField()], label, act }))];
}

const COLUMNS = [
  { title: "User", cell: (row) => userText(row.user) },
  { title: "State", cell: (row) => STATES[row.state] },
  { title: "Since", cell: (row) => moment(row.since) },
  { title: "Why", style: "admin-wide", cell: (row) => userText(row.message) },
  actionsColumn(wayBack),
];

export const blockedUsers = {
  path: () => "blocked",
  draw(rows) {
    patch("blocked-users", dataTable(COLUMNS, rows, (row) => `${row.user}/${row.since}`, ""));
    document.getElementById("blocked").hidden = !rows.length;
  },
};
