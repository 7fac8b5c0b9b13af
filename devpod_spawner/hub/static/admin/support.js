// Support: why anyone's job failed or waits.

import { button, dataTable, moment, note, size, userText } from "./parts.js";
import { patch } from "./patch.js";
import { api } from "../lib/api.js";
import { badge, code, el } from "../lib/view.js";
import { forPages } from "../lib/wording.js";

const form = document.getElementById("inspect");
const words = (reason) => reason?.replaceAll("_", " ");
const CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

const ATTEMPTS = [
  { title: "Attempt", cell: (each) => String(each.attempt ?? "no start") },
  { title: "Ended", cell: (each) => moment(each.finished_at) },
  { title: "Nodes", cell: (each) => [each.nodes.join(", "), each.nodes.length > 1 && each.failed_node && note(`failed on ${each.failed_node}`)] },
  { title: "Exit", cell: (each) => String(each.exit_code ?? "") },
  { title: "Why", style: "admin-wide", cell: (each) => userText(forPages(each.cause) ?? words(each.reason)) },
];
const EVENTS = [
  { title: "When", cell: (each) => CLOCK.format(new Date(each.at)) },
  { title: "State", cell: (each) => each.state && badge(each) },
  { title: "Node", cell: (each) => each.node },
  { title: "What", style: "admin-wide", cell: (each) => userText([words(each.reason), each.message].filter(Boolean).join(": ")) },
];
const PARTS = [
  { title: "Part", cell: (each) => button(each.id, "look at it", () => show(each.id)) },
  { title: "State", cell: badge },
  { title: "Why", style: "admin-wide", cell: (each) => words(each.reason) },
];

function story(job) {
  const listed = (columns, rows) => rows.length > 0 && dataTable(columns, rows, (row) => rows.indexOf(row), "");
  return [
    el("p", { class: "mb-1" }, userText(job.owner), `'s ${job.kind} `, code(job.id), " ", badge(job), " ", userText(forPages(job.cause) ?? words(job.reason))),
    note(size(job.gpus, job.gpu_type), job.nodes.length > 0 && ` on ${job.nodes.join(", ")}`, ", with the image ", userText(job.image)),
    listed(ATTEMPTS, job.attempts),
    listed(EVENTS, job.events),
    listed(PARTS, job.parts),
  ];
}

async function show(id) {
  form.elements.job.value = id;
  try {
    patch("inspected", story(await api(`admin/jobs/${encodeURIComponent(id)}`)));
  } catch (error) {
    patch("inspected", el("div", { class: "alert alert-danger", role: "alert" }, error.message));
  }
}

export function offerSupport() {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    show(form.elements.job.value.trim());
  });
}
