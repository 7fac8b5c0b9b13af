// What the pages that show jobs have in common.

import { api, hubUrl } from "../lib/api.js";
import { extendButton, timeLeft } from "../lib/leases.js";
import { action, ago, aside, badge, between, code, el, gpus, isActive, prose, table } from "../lib/view.js";
import { placeInQueue } from "../lib/waiting.js";
import { forPages } from "../lib/wording.js";

const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
// A command as it could be typed again.
export const joinWords = (words) => words.map(quote).join(" ");
// The hub runs a command that needs a shell in this way. It is shown as the script that was typed.
const BASH = "bash -eo pipefail -c";
export const commandText = (words) => (joinWords(words.slice(0, -1)) === BASH ? words.at(-1) : joinWords(words));

export function kindOf(job) {
  if (job.interactive) return `GPU ${job.interactive}`;
  return job.sweep ? "trial" : job.pipeline ? "step" : job.kind;
}

export const jobUrl = (id) => `${hubUrl}devpod/jobs/${id}`;
export const jobLink = (id) => el("a", { href: jobUrl(id), "aria-label": `Job ${id}` }, code(id));
export const shortened = (text, most = 200) => (text.length > most ? `${text.slice(0, most)}…` : text);

// How long a job or one of its attempts has run, without the waits between attempts.
export function ranFor({ started_at, finished_at, ran_seconds, attempt_started_at }) {
  if (!started_at) return null;
  if (typeof ran_seconds !== "number") return between(started_at, finished_at ?? undefined);
  return between(0, ran_seconds * 1000 + (attempt_started_at ? Date.now() - new Date(attempt_started_at) : 0));
}

// An idempotency key: a repeat of a request with the same key makes no second job. randomUUID would need HTTPS.
export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function trialCounts(sweep) {
  const counts = Object.entries(sweep.trial_counts).filter(([, count]) => count);
  return counts.map(([state, count]) => `${count} ${(isActive({ state }) && sweep.stage) || state}`).join(", ");
}

export function cancelButton(job, refresh) {
  const what = { sweep: "all trials of", pipeline: "all steps of" }[job.kind] ?? kindOf(job);
  const sure = () => confirm(`Cancel ${what} ${job.id}?`);
  // One that stops by itself may run again, by a retry or a requeue.
  return isActive(job) && (!job.stage || job.ranks.length > 0) && action("Cancel", job.id, sure, () => api(`jobs/${job.id}/cancel`, "POST").then(refresh));
}

export function extendJobButton(job, refresh) {
  const underWay = job.kind === "job" && isActive(job) && !job.stage && job.expires_at;
  return underWay && extendButton({ path: `jobs/${job.id}`, name: job.id, end: job.expires_at }, refresh);
}

function stateOf(job) {
  return [
    badge(job),
    job.preemptible && el("span", { class: "small text-body-secondary ms-2" }, "preemptible"),
    job.queue && el("span", { class: "devpod-text small" }, placeInQueue(job.queue)),
    aside(job.kind === "sweep" && `Sweep: ${trialCounts(job)}`),
    aside(!job.stage && (job.kind !== "sweep" || job.reason?.startsWith("dependency")) && forPages(job.message)),
    ...[...job.notices, ...job.warnings].map(forPages).map(aside),
  ];
}

function about(job) {
  if (job.kind === "pipeline") return [prose(job.name), aside(shortened(`Pipeline: ${job.steps.map(({ name }) => name).join(", ")}`))];
  // Its first lines only, to keep the list short.
  const command = shortened(commandText(job.command).replace(/^((?:.*\n){3})[\s\S]+/, "$1…")).split("\n");
  return [
    prose(job.name),
    ...command.map((line) => prose(line, "small font-monospace")),
    job.pipeline && el("span", { class: "devpod-text small" }, "In the pipeline ", jobLink(job.pipeline)),
  ];
}

export function jobTable(jobs, refresh, whenEmpty) {
  const row = (job) => [
    jobLink(job.id),
    about(job),
    stateOf(job),
    job.nodes > 1 ? prose(gpus(job)) : job.kind !== "pipeline" && gpus(job),
    ago(job.submitted_at),
    [ranFor(job), isActive(job) && !job.stage && job.expires_at && el("div", { class: "small" }, timeLeft(job.expires_at))],
    el("div", { class: "d-flex gap-2 justify-content-end" }, extendJobButton(job, refresh), cancelButton(job, refresh)),
  ];
  return table(["Job", "Command", "State", "GPUs", "Submitted", "Ran for", ""], jobs.map(row), whenEmpty);
}
