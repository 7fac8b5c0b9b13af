// Announcements: making one, and taking one down.

import { ask, endField, endOf, field } from "./dialog.js";
import { actionsColumn, button, dataTable, moment, userText } from "./parts.js";
import { patch } from "./patch.js";
import { api } from "../lib/api.js";

export function announce() {
  async function act({ message, until }) {
    await api("admin/announcements", "POST", { message, until: endOf(until) });
    return "Announced.";
  }
  ask({
    title: "Announce",
    text: "Everyone sees it on these pages, in devpodctl, in JupyterLab and at SSH logins.",
    fields: [field("message", "Message", "Plain text, up to 500 characters.", { maxlength: 500 }), endField("Left empty: in 7 days.")],
    label: "Announce",
    act,
  });
}

function buttons({ id, message }) {
  async function act() {
    await api(`admin/announcements/${id}`, "DELETE");
    return "Taken down.";
  }
  return [button("Take down", message, () => ask({ title: "Take this announcement down", text: message, fields: [], label: "Take down", act }))];
}

const COLUMNS = [
  { title: "Message", style: "admin-wide", cell: (each) => userText(each.message) },
  { title: "Until", cell: (each) => moment(each.until) },
];

export const announcements = (mayChange) => ({
  path: () => "announcements",
  draw(all) {
    patch("announced", dataTable([...COLUMNS, ...(mayChange() ? [actionsColumn(buttons)] : [])], all, (each) => each.id, "Nothing is announced."));
  },
});
