// The usage page's tables.

import { hubUrl } from "../lib/api.js";
import { moment } from "../lib/times.js";
import { aside, badge, between, code, el, gpus, prose, table } from "../lib/view.js";

const FORMAT = new Intl.NumberFormat(undefined, { minimumFractionDigits: 2, maximumFractionDigits: 2 });

const formatFigure = (number) => (number > 0 && number < 0.005 ? `< ${FORMAT.format(0.01)}` : FORMAT.format(number));
const rightAligned = (text) => el("span", { class: "devpod-figure" }, text);
const figure = (number) => rightAligned(number == null ? "–" : formatFigure(number));
const costHeading = (currency) => (currency ? `Cost (${currency})` : "Cost");

export function totals({ gpu_hours: hours, cost, currency, rows }) {
  const total = (title, number) => el("div", {}, el("dt", {}, title), el("dd", {}, formatFigure(number)));
  return rows.length > 0 && el("dl", { class: "devpod-totals" }, total("GPU-hours", hours), cost != null && total(costHeading(currency), cost));
}

function share(row, most) {
  const width = (part, whole) => ({ style: `width: ${(whole ? (100 * part) / whole : 0).toFixed(1)}%` });
  const bar = { class: "devpod-share", "aria-hidden": "true", ...width(row.gpu_hours, most) };
  return el("span", bar, el("span", width(row.idle_gpu_hours, row.gpu_hours)));
}

const WHO = {
  user: { heading: ["User"], cell: (row) => [prose(row.user)] },
  group: { heading: ["Group"], cell: (row) => [row.group == null ? aside("In no group") : prose(row.group)] },
  type: { heading: [], cell: () => [] },
};

export function hoursTable({ rows, cost, currency }, by, most, whenEmpty) {
  const priced = cost != null;
  const longest = rows.reduce((hours, row) => Math.max(hours, row.gpu_hours), 0);
  const figures = ["GPU-hours", [el("span", { class: "devpod-idle-key" }), "Of which idle"], "Of which preemptible", ...(priced ? [costHeading(currency)] : [])];
  const headings = [...WHO[by].heading, "GPU type", ...figures.map(rightAligned), el("span", { class: "visually-hidden" }, "Share")];
  const cells = (row) => [
    ...WHO[by].cell(row),
    row.gpu_type,
    ...[row.gpu_hours, row.idle_gpu_hours, row.preemptible_gpu_hours, ...(priced ? [row.cost] : [])].map(figure),
    share(row, longest),
  ];
  return table(headings, rows.slice(0, most).map(cells), whenEmpty);
}

const ENDINGS = {
  completed: "finished",
  exit_code: "failed",
  expired: "its lease ended",
  time_limit: "reached its time limit",
  idle: "stopped as idle",
  stopped_by_admin: "stopped by an admin",
  deleted: "deleted from the cluster",
};

function what(run, isOwn) {
  if (run.kind === "pod") return `pod ${run.name}`;
  const name = isOwn ? el("a", { href: `${hubUrl}devpod/jobs/${encodeURIComponent(run.name)}` }, code(run.name)) : code(run.name);
  return [`${run.interactive ?? "job"} `, name, run.preemptible && el("span", { class: "small text-body-secondary" }, " preemptible")];
}

export function historyTable(runs, { isOwn }) {
  const currencies = [...new Set(runs.filter((run) => run.cost != null).map((run) => run.currency))];
  const [priced, mixed] = [currencies.length > 0, currencies.length > 1];
  const cost = (run) => (mixed && run.cost != null ? rightAligned(`${formatFigure(run.cost)} ${run.currency}`) : figure(run.cost));
  const figures = ["GPU-hours", ...(priced ? [costHeading(!mixed && currencies[0])] : [])];
  const headings = [...(isOwn ? [] : ["User"]), "What", "GPUs", "Node", "Started", "For", ...figures.map(rightAligned), "End"];
  const cells = (run) => [
    ...(isOwn ? [] : [prose(run.owner)]),
    what(run, isOwn),
    [gpus(run), run.charged_gpus > run.gpus && el("span", { class: "small text-body-secondary" }, ` counted as ${run.charged_gpus}`)],
    prose(run.nodes.join(", ")),
    moment(run.started_at),
    between(run.started_at, run.ended_at ?? Date.now()),
    figure(run.gpus ? run.gpu_hours : null),
    ...(priced ? [cost(run)] : []),
    run.ended_at ? (ENDINGS[run.reason] ?? run.reason?.replaceAll("_", " ")) : badge({ state: "running" }),
  ];
  return table(headings, runs.map(cells), isOwn ? "You have not run a pod or a job yet." : "No runs yet.");
}
