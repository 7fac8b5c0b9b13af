// The page of one job, sweep, trial or pipeline.

import { api, keepCurrent, say } from "../lib/api.js";
import { facts } from "./facts.js";
import { cancelButton, extendJobButton, kindOf, ranFor } from "./parts.js";
import { endsSoon } from "../lib/leases.js";
import { readLimits } from "../lib/limits.js";
import { reconnectLog, showLog } from "./log_panel.js";
import { hasOutputs, showOutputs } from "./outputs.js";
import { isStep, rerunButtons } from "./rerun.js";
import { showSteps } from "./steps.js";
import { moment } from "../lib/times.js";
import { showTrials } from "./trials.js";
import { ago, badge, code, el, isActive, prose, show, table } from "../lib/view.js";
import { waitingBox } from "../lib/waiting.js";
import { forPages } from "../lib/wording.js";

const id = document.getElementById("job").dataset.job;
let [latest, asked] = [null, null];

// A request never changes, so it is read once. A pipeline, a kernel and a shell have none.
async function requestOf(job) {
  if (job.kind === "pipeline" || job.interactive) return {};
  asked ??= await api(`jobs/${job.id}/request`).catch((error) => (error.status < 429 ? {} : null));
  return asked ?? {};
}

function verdict(job) {
  const failed = job.state === "failed";
  const lastLines = job.last_lines.length > 0 && el("pre", { class: "mt-2 mb-0" }, job.last_lines.join("\n"));
  return [
    job.message && !job.queue && !job.stage && el("div", { class: `alert ${failed ? "alert-danger" : "alert-secondary"}` }, forPages(job.message), failed && lastLines),
    ...[...job.notices, ...job.warnings].map((notice) => el("p", { class: "alert alert-warning py-1 px-2" }, forPages(notice))),
  ];
}

function waitOrDeadline(job) {
  if (job.queue) return waitingBox(job);
  if (!isActive(job) || job.stage || !endsSoon(job.expires_at)) return null;
  const next = job.requeued < job.requeues ? " and joins the queue again." : ". Extend it if it needs longer.";
  const text = ["It reaches its time limit ", moment(job.expires_at), `, and then gets SIGTERM${next}`];
  return el("p", { class: "alert alert-warning" }, text);
}

function rankRow(rank) {
  const ssh = rank.state === "running" && code(`devpodctl ssh ${latest.id}${rank.rank ? ` --rank ${rank.rank}` : ""}`);
  return [rank.rank, badge(rank), rank.node, rank.exit_code, [prose(forPages(rank.message)), ssh]];
}

const attemptRow = (each) => [each.attempt, ago(each.finished_at), ranFor(each), prose(each.failed_node ?? each.nodes.join(", ")), prose(forPages(each.message) ?? "Succeeded.")];

function reveal(part, wanted) {
  document.getElementById(`${part}-section`).hidden = !wanted;
  return wanted;
}

async function draw(job) {
  const [request, pipeline] = await Promise.all([requestOf(job), isStep(job) ? api(`jobs/${job.pipeline}`) : job]);
  latest = job;
  document.title = `${job.stage ?? job.state}: ${job.name ?? job.id} · JupyterHub`;
  show("title", `${kindOf(job).replace(/^./, (first) => first.toUpperCase())} `, code(job.id), job.name && ` ${job.name}`);
  show("state", badge(job));
  show("buttons", extendJobButton(job, refresh), rerunButtons(job, () => latest), cancelButton(job, refresh));
  show("turn", waitOrDeadline(job));
  show("verdict", verdict(job));
  show("facts", facts(job, request));
  if (reveal("steps", pipeline.steps.length > 0)) showSteps(pipeline, job.id);
  if (reveal("outputs", hasOutputs(job))) showOutputs(job);
  if (reveal("ranks", job.ranks.length > 0)) {
    show("ranks", table(["Rank", "State", "Node", "Exit code", "Note"], job.ranks.map(rankRow)));
  }
  // One attempt that ended the job is told by the verdict.
  if (reveal("attempts", job.attempts.length > (job.finished_at ? 1 : 0))) {
    show("attempts", table(["Attempt", "Ended", "Ran for", "Node", "Why"], job.attempts.map(attemptRow)));
  }
  if (reveal("log", job.kind === "job")) showLog(job);
  if (reveal("trials", job.kind === "sweep")) await showTrials(job);
}

const refresh = keepCurrent(async () => {
  try {
    const [job] = await Promise.all([api(`jobs/${id}`), readLimits()]);
    await draw(job);
  } catch (error) {
    if (error.status === 404) return say("problem", `You have no job ${id}.`);
    // The proxy leaves a stream open when the hub dies, so the log would not notice for a while.
    reconnectLog();
    throw error;
  }
});
