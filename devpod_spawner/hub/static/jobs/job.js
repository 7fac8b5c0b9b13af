// The page of one job, sweep or trial.

import { api, keepCurrent, say } from "../lib/api.js";
import { cancelButton, extendJobButton, jobLink, jobUrl, joinWords, newKey, ranFor, shortened, trialCounts } from "./parts.js";
import { endsSoon, timeLeft } from "../lib/leases.js";
import { readLimits } from "../lib/limits.js";
import { reconnectLog, showLog } from "./log_panel.js";
import { formatDuration } from "../lib/durations.js";
import { moment } from "../lib/times.js";
import { showTrials } from "./trials.js";
import { action, ago, badge, code, el, gpus, isActive, prose, show, table } from "../lib/view.js";
import { waitingBox } from "../lib/waiting.js";

const id = document.getElementById("job").dataset.job;
// One for each visit, so that a double click or a lost answer makes no second job.
let rerunKey = newKey();
window.addEventListener("pageshow", () => (rerunKey = newKey()));

function rerunButton() {
  async function rerun() {
    const again = await api(`jobs/${id}/rerun`, "POST", { idempotency_key: rerunKey });
    location.assign(jobUrl(again.id));
  }
  return action("Run again", id, () => true, rerun, "btn-outline-secondary");
}

function verdict(job) {
  const failed = job.state === "failed";
  const lastLines = job.last_lines.length > 0 && el("pre", { class: "mt-2 mb-0" }, job.last_lines.join("\n"));
  return [
    job.message && !job.queue && el("div", { class: `alert ${failed ? "alert-danger" : "alert-secondary"}` }, job.message, failed && lastLines),
    ...[...job.notices, ...job.warnings].map((notice) => el("p", { class: "alert alert-warning py-1 px-2" }, notice)),
  ];
}

function waitOrDeadline(job) {
  if (job.queue) return waitingBox(job);
  if (!isActive(job) || !endsSoon(job.expires_at)) return null;
  const text = ["It reaches its time limit ", moment(job.expires_at), ", and then gets SIGTERM. Extend it if it needs longer."];
  return el("p", { class: "alert alert-warning" }, text);
}

function timeLimit(job) {
  const left = isActive(job) && job.expires_at ? [" · ", timeLeft(job.expires_at), ", until ", moment(job.expires_at)] : [];
  return job.time_limit_seconds && [formatDuration(job.time_limit_seconds), ...left];
}

function facts(job) {
  const pairs = (values) => Object.entries(values).map(([name, value]) => `${name} = ${value}`).join(", ");
  const commit = job.git_commit && ` of commit ${job.git_commit.slice(0, 12)}${job.git_dirty ? ", with changes" : ""}`;
  const all = {
    Command: code(shortened(joinWords(job.command), 4000)),
    "Trial of": job.sweep && jobLink(job.sweep),
    Parameters: shortened(pairs(job.parameters), 4000),
    Results: pairs(job.results),
    Trials: trialCounts(job),
    GPUs: gpus(job),
    "Time limit": timeLimit(job),
    Priority: job.priority,
    Preemptible: job.preemptible && "Yes: it waits again when a regular request needs its GPUs",
    Requeue: !job.requeue && "No: a lost node or a preemption ends it",
    Profiling: job.profiling && "Yes",
    Launcher: job.launcher,
    Image: job.image,
    Code: job.snapshot && `Snapshot ${job.snapshot.slice(0, 12)}${commit ?? ""}`,
    Outputs: job.output_dir && code(job.output_dir),
    Submitted: ago(job.submitted_at),
    "Ran for": ranFor(job),
    "Exit code": job.exit_code?.toString(),
  };
  const shown = Object.entries(all).filter(([, value]) => value);
  return shown.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]);
}

function rankRow(rank) {
  const ssh = rank.state === "running" && code(`devpodctl ssh ${id}${rank.rank ? ` --rank ${rank.rank}` : ""}`);
  return [rank.rank, badge(rank), rank.node, rank.exit_code, [prose(rank.message), ssh]];
}

const attemptRow = (each) => [each.attempt, ago(each.finished_at), ranFor(each), prose(each.message ?? "Succeeded.")];

function reveal(part, wanted) {
  document.getElementById(`${part}-section`).hidden = !wanted;
  return wanted;
}

async function draw(job) {
  document.title = `${job.state}: ${job.name ?? job.id} · JupyterHub`;
  show("title", job.interactive ? `GPU ${job.interactive} ` : job.kind === "sweep" ? "Sweep " : "Job ", code(job.id), job.name && ` ${job.name}`);
  show("state", badge(job));
  show("buttons", extendJobButton(job, refresh), !job.interactive && rerunButton(), cancelButton(job, refresh));
  show("turn", waitOrDeadline(job));
  show("verdict", verdict(job));
  show("facts", facts(job));
  if (reveal("ranks", job.ranks.length > 0)) {
    show("ranks", table(["Rank", "State", "Node", "Exit code", ""], job.ranks.map(rankRow)));
  }
  // One attempt that ended the job is told by the verdict.
  if (reveal("attempts", job.attempts.length > (job.finished_at ? 1 : 0))) {
    show("attempts", table(["Attempt", "Ended", "Ran for", "Why"], job.attempts.map(attemptRow)));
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
