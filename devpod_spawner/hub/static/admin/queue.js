// The queue, in the order in which it is served.

import { chosen, paging, query } from "./choices.js";
import { actionsColumn, dataTable, moment, note, number, pager, until, userText } from "./parts.js";
import { patch } from "./patch.js";
import { formatDuration } from "../lib/durations.js";
import { between, el, gpus } from "../lib/view.js";
import { likelyRange } from "../lib/waiting.js";

const PER_PAGE = 15;
const pages = paging("queue_page", PER_PAGE);

function what(request) {
  const isJob = request.kind === "job";
  const facts = [
    isJob && request.name,
    request.priority && `class ${request.priority}`,
    request.preemptible && "preemptible",
    request.moved && `moved to the ${request.moved}`,
  ];
  const name = userText(isJob ? request.id : request.name);
  return [el("div", {}, `${request.interactive ?? request.kind} `, name), note(userText(facts.filter(Boolean).join(", ")))];
}

function requested(request) {
  const seconds = request.duration_seconds;
  return [el("div", {}, gpus(request)), seconds !== null && note(`for ${formatDuration(seconds)}`)];
}

function start(request) {
  const time = request.booked_for ?? request.estimated_start;
  if (!time) return el("span", { class: "text-body-secondary" }, "unknown");
  const held = request.held && !request.booked_for && ", held";
  if (request.likely_from) return [el("div", {}, "likely ", likelyRange(request)), note("by ", moment(request.latest_start), held)];
  return [el("div", {}, `in ${until(time)}`), note(moment(time), held)];
}

const COLUMNS = [
  { title: "Place", cell: (request) => (request.position === null ? "booked" : number(request.position)) },
  { title: "Owner", cell: (request) => el("b", {}, userText(request.owner)) },
  { title: "What", cell: what },
  { title: "GPUs", cell: requested },
  { title: "Waited", cell: (request) => !request.booked_for && between(request.queued_at) },
  { title: "Starts", cell: start },
];
// The board is not told why.
const WHY = { title: "Why it waits", style: "admin-wide", cell: (request) => note(request.message) };

export const queueTable = (buttonsOf) => ({
  // The answer has no total, so one row more than is shown tells whether there is a next page.
  path: () => `queue?${query({ gpu_type: chosen.gpu_type, ...pages.query(), limit: PER_PAGE + 1 })}`,
  draw(requests) {
    const shown = requests.slice(0, PER_PAGE);
    const actions = shown.some((request) => request.may_manage) ? [actionsColumn(buttonsOf)] : [];
    const columns = buttonsOf ? [...COLUMNS, WHY, ...actions] : COLUMNS;
    const table = dataTable(columns, shown, (request) => request.id, "Nobody is waiting.");
    const atLeast = requests.length && pages.query().offset + requests.length;
    patch("queue", table, pager("the queue", { ...pages.of(atLeast), exact: false }));
  },
});
