// What the pages that show jobs have in common.

import { api, hubUrl } from "../lib/api.js";
import { extendButton, timeLeft } from "../lib/leases.js";
import { action, ago, aside, badge, between, code, el, gpus, isActive, prose, table } from "../lib/view.js";
import { placeInQueue } from "../lib/waiting.js";

const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
// A command as it could be typed again.
export const joinWords = (words) => words.map(quote).join(" ");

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
  return counts.map(([state, count]) => `${count} ${state}`).join(", ");
}

export function cancelButton(job, refresh) {
  const sure = () => confirm(job.kind === "sweep" ? `Cancel all trials of ${job.id}?` : `Cancel job ${job.id}?`);
  return isActive(job) && action("Cancel", job.id, sure, () => api(`jobs/${job.id}/cancel`, "POST").then(refresh));
}

export function extendJobButton(job, refresh) {
  const subject = { path: `jobs/${job.id}`, name: job.id, kind: job.interactive ?? "job", gpuType: job.gpu_type };
  const underWay = job.kind === "job" && isActive(job) && job.expires_at;
  return underWay && extendButton({ ...subject, seconds: job.time_limit_seconds, end: job.expires_at }, refresh);
}

function stateOf(job) {
  return [
    badge(job),
    job.preemptible && el("span", { class: "small text-body-secondary ms-2" }, "preemptible"),
    job.queue && el("span", { class: "devpod-text small" }, placeInQueue(job.queue)),
    aside(job.kind === "sweep" ? `Sweep: ${trialCounts(job)}` : job.message),
    ...[...job.notices, ...job.warnings].map(aside),
  ];
}

export function jobTable(jobs, refresh, whenEmpty) {
  const row = (job) => [
    jobLink(job.id),
    [prose(job.name), prose(shortened(joinWords(job.command)), "small font-monospace")],
    stateOf(job),
    job.nodes > 1 ? prose(gpus(job)) : gpus(job),
    ago(job.submitted_at),
    [ranFor(job), isActive(job) && job.expires_at && el("div", { class: "small" }, timeLeft(job.expires_at))],
    el("div", { class: "d-flex gap-2 justify-content-end" }, extendJobButton(job, refresh), cancelButton(job, refresh)),
  ];
  return table(["Job", "Command", "State", "GPUs", "Submitted", "Ran for", ""], jobs.map(row), whenEmpty);
}
