// Bad hardware: the nodes that are out or flagged, and taking one out or putting it back.

import { ask, field, reasonField } from "./dialog.js";
import { actionsColumn, button, dataTable, moment, note, userText } from "./parts.js";
import { patch } from "./patch.js";
import { api } from "../lib/api.js";
import { el, pill } from "../lib/view.js";

const post = (node, action, reason) => api(`admin/nodes/${encodeURIComponent(node)}/${action}`, "POST", { reason });

export function takeOut(name = "") {
  async function act({ node, reason }) {
    await post(node, "out", reason);
    return `${node} is out.`;
  }
  ask({
    title: "Take a node out",
    text: "Nothing starts or is extended there until you put it back. What runs there goes on.",
    fields: [field("node", "Node", "Its name in Kubernetes.", { value: name }), reasonField("Users are told, and it goes in the audit log.")],
    label: "Take out",
    danger: true,
    act,
  });
}

function buttons({ name, out }) {
  const label = out ? "Put back" : "Clear flag";
  async function act({ reason }) {
    await post(name, "in", reason);
    return `${name} is in service, and has no flag.`;
  }
  const text = "It takes work, and what has failed on it so far no longer counts.";
  const putBack = () => ask({ title: `${label}: ${name}`, text, fields: [reasonField("It goes in the audit log.")], label, act });
  return [!out && button("Take out", name, () => takeOut(name)), button(label, name, putBack)];
}

const COLUMNS = [
  { title: "Node", cell: (node) => el("b", {}, node.name) },
  { title: "State", cell: (node) => (node.out ? pill("out", "danger") : pill("flagged", "warning")) },
  { title: "Since", cell: (node) => [moment(node.since), note(userText(node.by))] },
  { title: "Why", style: "admin-wide", cell: (node) => [userText(node.out ?? node.flag), node.out && note(node.flag)] },
];

export const badNodes = (mayChange) => ({
  path: () => "bad-nodes",
  draw(nodes) {
    patch("bad-nodes", dataTable([...COLUMNS, ...(mayChange() ? [actionsColumn(buttons)] : [])], nodes, (node) => node.name, ""));
    document.getElementById("bad-section").hidden = !nodes.length;
  },
});
