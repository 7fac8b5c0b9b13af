// What is past: hours held idle, and the audit log.

import { choose, chosen, query } from "./choices.js";
import { button, dataTable, moment, note, number, quiet, userText } from "./parts.js";
import { patch } from "./patch.js";
import { code, el } from "../lib/view.js";

const MORE_ENTRIES = 20;
const MOST_ENTRIES = 1000;

export function drawIdleUsers(users) {
  const most = Math.max(...users.map((user) => user.idle_gpu_hours));
  const bar = (hours) => el("span", { class: "admin-idle", style: `width: ${((100 * hours) / most).toFixed(1)}%` });
  const hours = (amount) => (amount < 0.05 ? "<0.1" : number(amount));
  const row = ({ user, idle_gpu_hours: idle, gpu_hours: all }) =>
    el(
      "li",
      { "data-key": user },
      userText(user),
      el("div", { class: "admin-meter", "aria-hidden": "true" }, bar(idle)),
      el("span", {}, el("b", {}, hours(idle)), el("span", { class: "admin-note" }, ` of ${hours(all)}`)),
    );
  const idlers = users.filter((user) => user.idle_gpu_hours > 0 && user.gpu_hours > 0);
  const list = el("ol", { class: "admin-ranking admin-scroll", tabindex: 0, "aria-labelledby": "idle-title" }, idlers.map(row));
  patch("idle-users", idlers.length ? list : quiet("Nobody has held a GPU idle."));
}

const actionCell = (entry) => [el("div", {}, entry.action.replaceAll("_", " "), " ", userText(entry.target)), note(entry.detail)];
const AUDIT_COLUMNS = [
  { title: "When", cell: (entry) => moment(entry.at) },
  { title: "Admin", cell: (entry) => userText(entry.actor) },
  { title: "User", cell: (entry) => userText(entry.user) },
  { title: "Action", cell: actionCell },
  { title: "Reason", style: "admin-wide", cell: (entry) => userText(entry.reason) },
];
let entriesWanted = MORE_ENTRIES;

export const auditLog = {
  path: () => `audit?${query({ user: chosen.audit_user, limit: entriesWanted })}`,
  draw(entries) {
    function showOlder() {
      entriesWanted = Math.min(2 * entriesWanted, MOST_ENTRIES);
      choose({});
    }
    const table = dataTable(AUDIT_COLUMNS, entries, (entry) => entry.id, "Nothing is on record.");
    const rest = note("For older entries, run ", code("devpodctl admin audit"), ".");
    const more = entries.length === entriesWanted && (entriesWanted < MOST_ENTRIES ? button("Show older", "audit log", showOlder) : rest);
    patch("audit", el("div", { class: "admin-scroll", tabindex: 0, role: "group", "aria-labelledby": "audit-title" }, table, more));
  },
};
