// A sweep's table of parameters and results.

import { api } from "../lib/api.js";
import { jobLink, ranFor, shortened } from "./parts.js";
import { aside, badge, el, isActive, show, table } from "../lib/view.js";

// A thousand trials are a megabyte, so they are read again only when the counts change, or now and then.
const FRESH_MS = 30_000;
let known = { counts: null, at: 0, trials: [] };
let order = null;

function columnsOf(trials) {
  return ["parameters", "results"].flatMap((part) => {
    const names = new Set(trials.flatMap((trial) => Object.keys(trial[part])));
    const read = (name) => (trial) => (Object.hasOwn(trial[part], name) ? trial[part][name] : null);
    return [...names].map((name) => ({ id: `${part}.${name}`, name, read: read(name) }));
  });
}

// Whichever way a column is sorted, figures come first, so that a trial with NaN or nothing never looks best.
const sortClass = (value) => (value === null ? 2 : Number.isFinite(Number(value)) ? 0 : 1);

function compare(a, b, direction) {
  if (sortClass(a) !== sortClass(b)) return sortClass(a) - sortClass(b);
  return direction * (sortClass(a) ? String(a).localeCompare(String(b)) : Number(a) - Number(b));
}

function heading(column) {
  const direction = order?.id === column.id ? order.direction : 0;
  function onclick() {
    order = { ...column, direction: direction > 0 ? -1 : 1 };
    draw();
  }
  const attributes = { type: "button", class: "devpod-sort", "aria-label": `Sort by ${column.name}`, onclick };
  return el("button", attributes, column.name, ["", " ↑", " ↓"].at(direction));
}

function cell(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return shortened(String(value ?? ""), 60);
  return el("span", { title: value }, Number(value.toPrecision(6)));
}

function draw() {
  const trials = [...known.trials];
  if (order) trials.sort((a, b) => compare(order.read(a), order.read(b), order.direction));
  const columns = columnsOf(known.trials);
  const row = (trial) => [
    jobLink(trial.id),
    ...columns.map((column) => cell(column.read(trial))),
    [badge(trial), trial.state === "failed" && aside(trial.message)],
    ranFor(trial),
  ];
  show("trials", table(["Trial", ...columns.map(heading), "State", "Ran for"], trials.map(row), "None."));
}

export async function showTrials(sweep) {
  const counts = JSON.stringify([sweep.state, sweep.trial_counts]);
  if (counts === known.counts && !(isActive(sweep) && Date.now() - known.at > FRESH_MS)) return;
  known = { counts, at: Date.now(), trials: await api(`jobs/${sweep.id}/trials`) };
  draw();
}
