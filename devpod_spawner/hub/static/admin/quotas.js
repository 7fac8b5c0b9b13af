// The quotas that admins set on top of the settings.

import { ask, choiceField, endField, endOf, field, optionalField, reasonField } from "./dialog.js";
import { actionsColumn, button, dataTable, moment, note, number, userText } from "./parts.js";
import { patch } from "./patch.js";
import { api } from "../lib/api.js";
import { bytes } from "../lib/view.js";

const SCOPES = { user: "One user", members: "Each member of a group", group: "A group together", default: "Everyone's default" };
const LIMITS = {
  gpus: "GPUs at once",
  pod_gpus: "GPUs at once in dev pods",
  pods: "Dev pods at once",
  waiting: "Waiting requests",
  weekly_gpu_hours: "GPU-hours a week",
  storage: "Storage, in GiB",
};

const titleOf = ({ limit, gpu_type: type }) => (type ? `${type} GPUs at once` : LIMITS[limit].replace(", in GiB", ""));
const amount = ({ limit }, value) => (limit === "storage" ? bytes(value) : number(value));

export function setQuota(gpuTypes) {
  async function act({ scope, name, limit, allowed, until, reason }) {
    const [kind, type] = limit.split(":");
    const value = kind === "storage" ? `${allowed}Gi` : Number(allowed);
    const limits = { [kind]: type ? { [type]: value } : value };
    await api("admin/quotas", "POST", { scope, name: name || null, limits, until: endOf(until), reason });
    return "The quota is set.";
  }
  const ofTypes = Object.fromEntries(gpuTypes.map((type) => [`gpus_by_type:${type}`, `${type} GPUs at once`]));
  ask({
    title: "Set a quota",
    text: "It holds at once, in the place of the same limit in the settings. Nothing that runs is stopped.",
    fields: [
      choiceField("scope", "For", "", SCOPES),
      optionalField("name", "User or group", "Empty for everyone's default."),
      choiceField("limit", "Limit", "", { ...LIMITS, ...ofTypes }),
      field("allowed", "Allowed", "", { type: "number", min: 0 }),
      endField("Left empty: until you remove it."),
      reasonField(),
    ],
    label: "Set",
    act,
  });
}

function buttons(change) {
  const { scope, name, limit, gpu_type } = change;
  const about = `${titleOf(change)} for ${name ?? "everyone"}`;
  async function act({ reason }) {
    const given = Object.entries({ scope, name, limit, gpu_type, reason }).filter(([, value]) => value);
    await api(`admin/quotas?${new URLSearchParams(given)}`, "DELETE");
    return "The settings' quota holds again.";
  }
  return [button("Remove", about, () => ask({ title: "Remove this quota", text: about, fields: [reasonField()], label: "Remove", act }))];
}

const COLUMNS = [
  { title: "For", cell: (change) => [userText(change.name), change.scope !== "user" && note(SCOPES[change.scope])] },
  { title: "Limit", cell: titleOf },
  { title: "Allowed", cell: (change) => [amount(change, change.allowed), change.in_settings != null && note(`settings: ${amount(change, change.in_settings)}`)] },
  { title: "Until", cell: (change) => (change.until ? moment(change.until) : "removed") },
  { title: "Reason", style: "admin-wide", cell: (change) => [userText(change.reason), note(userText(change.by))] },
];
const keyOf = ({ scope, name, limit, gpu_type: type }) => [scope, limit, type, name].join("/");

export const quotas = (mayChange) => ({
  path: () => "quotas",
  draw(changes) {
    patch("quotas", dataTable([...COLUMNS, ...(mayChange() ? [actionsColumn(buttons)] : [])], changes, keyOf, "Only the settings' quotas apply."));
  },
});
