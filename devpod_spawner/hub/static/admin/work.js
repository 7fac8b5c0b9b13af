// The table of pods and jobs. The hub sorts, filters and pages it.

import { choose, chosen, paging, query } from "./choices.js";
import { LOOKS, actionsColumn, count, dataTable, legend, moment, note, number, pager, size, until, userText } from "./parts.js";
import { patch } from "./patch.js";
import { sparkline } from "./sparkline.js";
import { badge, between, bytes, el } from "../lib/view.js";

const pages = paging("work_page", 25);
const SOON_MS = 30 * 60_000;

function sortable(title, sort, descendingFirst, cell) {
  const current = chosen.sort === sort;
  const descending = chosen.descending === "true";
  const onclick = () => choose({ sort, descending: current ? !descending : descendingFirst });
  const heading = el("button", { type: "button", class: "admin-sort", onclick }, title);
  // The later the start, the lower the age.
  const order = descending === (sort === "started") ? "ascending" : "descending";
  return { title, heading, attributes: { "aria-sort": current ? order : "none" }, cell };
}

function what(work) {
  const where = work.nodes.length > 2 ? count(work.nodes.length, "node") : work.nodes.join(", ");
  const facts = [where && `on ${where}`, work.preemptible && "preemptible"].filter(Boolean).join(", ");
  return [el("div", {}, `${work.interactive ?? work.kind} `, userText(work.name), " ", work.state !== "running" && badge(work)), note(facts)];
}

function use({ gpus, activity }) {
  if (!activity) return null;
  if (!gpus) return activity.cpu_cores !== null && `${number(activity.cpu_cores)} cores`;
  const latest = activity.gpu_percent !== null && `${Math.round(activity.gpu_percent)}%`;
  const memory = activity.gpu_memory_bytes > 0 && bytes(activity.gpu_memory_bytes);
  return el("div", { class: "admin-use" }, sparkline(activity.history), el("div", {}, latest, note(memory)));
}

function doing({ activity }) {
  if (!activity) return null;
  const { state, detail, idle_since: since, stops_at: stops, exempt_until: exempt } = activity;
  return [
    legend(state, state === "idle" && since ? `idle ${between(since)}` : LOOKS[state]),
    !stops && !(exempt && state === "idle") && note(detail),
    stops && note(el("span", { class: "admin-urgent" }, `culled in ${until(stops)}`)),
    exempt && note("exempt until ", moment(exempt)),
  ];
}

function timeLeft({ expires_at: end }) {
  if (!end) return el("span", { class: "text-body-secondary" }, "no end");
  const soon = new Date(end) - Date.now() < SOON_MS;
  return [el("div", { class: soon ? "admin-urgent" : "" }, until(end)), note(moment(end))];
}

// Only admins see activity, and only they get buttons.
const columns = (forAdmin) => [
  sortable("Owner", "owner", false, (work) => el("b", {}, userText(work.owner))),
  sortable("What", "name", false, what),
  sortable("GPUs", "gpus", true, (work) => size(work.gpus, work.gpu_type)),
  ...(forAdmin ? [sortable("Use", "use", false, use), sortable("Idle", "idle", true, doing)] : []),
  sortable("Time left", "left", false, timeLeft),
  sortable("Age", "started", false, (work) => between(work.started_at)),
];

export const workTable = (buttonsOf) => ({
  path() {
    const { search, kind, gpu_type, activity, sort, descending } = chosen;
    return `work?${query({ search, kind, gpu_type, activity, sort, descending, ...pages.query() })}`;
  },
  draw({ total, items }) {
    const filtered = chosen.search || chosen.kind || chosen.gpu_type || chosen.activity;
    const actions = buttonsOf && items.some((work) => work.may_manage) ? [actionsColumn(buttonsOf)] : [];
    const none = filtered ? "No pod or job matches." : "Nothing is running.";
    const table = dataTable([...columns(Boolean(buttonsOf)), ...actions], items, (work) => work.id, none);
    patch("work", table, pager("pods and jobs", pages.of(total)));
  },
});
