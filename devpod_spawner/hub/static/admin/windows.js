// Maintenance, and reservations for groups: their tables, and the dialogs that add and remove them.

import { ask, field, offer, optionalField, reasonField } from "./dialog.js";
import { actionsColumn, button, count, dataTable, localTime, moment, note, size, userText } from "./parts.js";
import { patch } from "./patch.js";
import { api } from "../lib/api.js";
import { withOffset, zone } from "../lib/times.js";
import { el } from "../lib/view.js";

const NODES_NAMED = 8;
const EFFECTS = { stopped: "is stopped", stays: "stays until", delayed: "starts late" };
const AFFECTED_COLUMNS = [
  { title: "User", cell: (row) => userText(row.owner) },
  { title: "Work", cell: (row) => userText(`${row.kind} ${row.name}`) },
  { title: "Effect", cell: (row) => `${EFFECTS[row.effect]} ${row.at ? localTime(row.at) : "(time unknown)"}` },
];

const startField = () => optionalField("at", "From", `In ${zone}. If empty, it begins at once.`, { type: "datetime-local" });
const whyField = () => reasonField("Those whom it affects are told, and it goes in the audit log.");
const LONG_LIST = { maxlength: 200_000 };

// If it would affect anyone, the first press shows whom, and the second adds it.
function add(path, noun, dialog) {
  const preview = el("div", { class: "mb-3", "aria-live": "polite" });
  let previewed = null;
  async function act(values) {
    const given = Object.fromEntries(Object.entries(values).filter(([, value]) => value));
    const body = { ...given, nodes: values.nodes.split(/[\s,]+/).filter(Boolean), at: given.at ? withOffset(given.at) : "now" };
    if (previewed !== JSON.stringify(body)) {
      const { affected } = await api(`admin/${path}`, "POST", { ...body, dry_run: true });
      if (affected.length) {
        previewed = JSON.stringify(body);
        const table = dataTable(AFFECTED_COLUMNS, affected, (row) => `${row.owner}/${row.name}`, "");
        preview.replaceChildren(el("p", { class: "fw-bold mb-1" }, "These cross it:"), table);
        offer(`${dialog.label} anyway`);
        return null;
      }
    }
    return `Added the ${noun} ${(await api(`admin/${path}`, "POST", body)).id}.`;
  }
  ask({ ...dialog, fields: [...dialog.fields, preview], act });
}

export const planMaintenance = () =>
  add("maintenance", "maintenance", {
    title: "Plan a maintenance",
    text: "Nothing that would cross it starts or extends on these nodes. What is there already is warned, and stopped as it begins.",
    fields: [
      field("nodes", "Nodes", "Their names, with spaces or commas between.", LONG_LIST),
      startField(),
      field("duration", "For", "Such as 90m, 4h or 2d."),
      whyField(),
    ],
    label: "Plan it",
  });

export const reserve = () =>
  add("reservations", "reservation", {
    title: "Reserve GPUs for a group",
    text: "Its members start pods as they usually do. Others may borrow the GPUs with preemptible jobs.",
    fields: [
      field("group", "Group", "Its whole name on this hub."),
      optionalField("gpu", "GPUs", "A type and a number in all, such as a100:30."),
      optionalField("nodes", "Or whole nodes", "Their names, with spaces or commas between.", LONG_LIST),
      startField(),
      optionalField("duration", "For", "Such as 2h. For whole nodes, leave it empty for no end."),
      whyField(),
    ],
    label: "Reserve",
  });

function part(path, noun, text, columns, whenEmpty) {
  let [mayRemove, shown] = [false, null];
  function removal({ id }) {
    async function act({ reason }) {
      await api(`admin/${path}/${id}?${new URLSearchParams({ reason })}`, "DELETE");
      return `Removed the ${noun} ${id}.`;
    }
    const dialog = { title: `Remove the ${noun} ${id}`, text, label: "Remove", danger: true, act };
    return mayRemove ? [button("Remove", `${noun} ${id}`, () => ask({ ...dialog, fields: [whyField()] }))] : [];
  }
  function draw(rows) {
    shown = rows;
    patch(path, dataTable([...columns, actionsColumn(removal)], rows, (row) => row.id, whenEmpty));
  }
  function allow(allowed) {
    mayRemove = allowed;
    if (shown) draw(shown);
  }
  return { path: () => path, draw, allow };
}

function nodesCell({ nodes }) {
  const more = nodes.length > NODES_NAMED && `and ${count(nodes.length - NODES_NAMED, "other")}`;
  return [userText(nodes.slice(0, NODES_NAMED).join(", ")), note(more)];
}

const gpusCell = (row) => [row.gpus ? size(row.gpus, row.gpu_type) : "all", note(row.missing_gpus > 0 && `${row.missing_gpus} missing`)];
const COLUMNS = [
  { title: "Nodes", cell: nodesCell },
  { title: "From", cell: (row) => moment(row.start) },
  { title: "To", cell: (row) => (row.end ? moment(row.end) : "no end") },
  { title: "Reason", style: "admin-wide", cell: (row) => userText(row.reason) },
];
const GROUP_COLUMNS = [{ title: "Group", cell: (row) => userText(row.group) }, { title: "GPUs", cell: gpusCell }, ...COLUMNS];

export const maintenance = part("maintenance", "maintenance", "Its nodes take work again.", COLUMNS, "None is planned.");
export const reservations = part("reservations", "reservation", "Its GPUs go back to everyone. What runs on them goes on.", GROUP_COLUMNS, "No GPUs are reserved.");
