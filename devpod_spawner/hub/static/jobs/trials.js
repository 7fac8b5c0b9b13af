// A sweep's table of parameters and results.

import { api } from "../lib/api.js";
import { jobLink, ranFor, shortened } from "./parts.js";
import { aside, badge, el, gpus, isActive, pill, show, table } from "../lib/view.js";
import { forPages } from "../lib/wording.js";

// A thousand trials are a megabyte, so the more there are, the less often they are read while the counts stay.
const FRESH_MS_FOR_A_TRIAL = 30;
let known = { counts: null, at: 0, trials: [] };
let order = null;
let best = null;

function columnsOf(trials) {
  const given = ["parameters", "results"].flatMap((part) => {
    const names = new Set(trials.flatMap((trial) => Object.keys(trial[part])));
    const read = (name) => (trial) => (Object.hasOwn(trial[part], name) ? trial[part][name] : null);
    return [...names].map((name) => ({ id: `${part}.${name}`, name, read: read(name) }));
  });
  return trials[0]?.gpu_choices.length ? [...given, { id: "gpus", name: "GPUs", read: gpus }] : given;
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
    order = { id: column.id, direction: direction > 0 ? -1 : 1 };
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
  const columns = columnsOf(known.trials);
  const sorted = columns.find(({ id }) => id === order?.id);
  if (sorted) trials.sort((a, b) => compare(sorted.read(a), sorted.read(b), order.direction));
  const row = (trial) => [
    [jobLink(trial.id), trial.id === best && pill("best", "info", "ms-2")],
    ...columns.map((column) => cell(column.read(trial))),
    [badge(trial), trial.state === "failed" && aside(forPages(trial.message))],
    ranFor(trial),
  ];
  const whole = table(["Trial", ...columns.map(heading), "State", "Ran for"], trials.map(row), "None.");
  if (sorted) whole.querySelectorAll("th")[columns.indexOf(sorted) + 1].ariaSort = order.direction > 0 ? "ascending" : "descending";
  show("trials", whole);
}

export async function showTrials(sweep) {
  best = sweep.best_trial;
  if (sweep.best) order ??= { id: `results.${sweep.best.slice("min:".length)}`, direction: sweep.best.startsWith("min") ? 1 : -1 };
  const counts = JSON.stringify([sweep.state, sweep.stage, sweep.trial_counts]);
  if (counts === known.counts && !(isActive(sweep) && Date.now() - known.at > FRESH_MS_FOR_A_TRIAL * known.trials.length)) return;
  known = { counts, at: Date.now(), trials: await api(`jobs/${sweep.id}/trials`) };
  draw();
}
