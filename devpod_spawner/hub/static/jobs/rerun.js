// Running a job, a sweep or a pipeline again, and what that would repeat.

import { api, hubUrl } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { jobUrl, kindOf, newKey } from "./parts.js";
import { action, isActive, link } from "../lib/view.js";

export const isStep = (job) => Boolean(job.pipeline) && !job.sweep;
const isInPipeline = (job) => job.kind === "pipeline" || isStep(job);
export const canResume = (job) => !isActive(job) && Boolean(job.started_at || job.output_id) && Boolean(job.output_dir || job.steps.length);
// A pipeline chooses those by itself.
export const hasFailedTrials = (job) => !isStep(job) && !isActive(job) && Boolean(job.trial_counts.failed || job.trial_counts.cancelled);

export function whatRunsAgain(job) {
  if (job.kind === "pipeline") {
    return job.state === "succeeded" ? "All steps run again." : "The steps that did not succeed run again, with all that come after them.";
  }
  if (isStep(job)) return "This step runs again, with those that come after it or did not succeed, as a new pipeline.";
  if (isActive(job) && !job.stage) return `It is still ${job.state}, and goes on: this sends a second copy.`;
  return job.kind === "sweep" ? "This makes a new sweep." : "This makes a new job.";
}

function askHow(job) {
  const trials = [["failed", "Those that failed or were cancelled"], ["all", "All of them"]];
  const folders = [["new", "A new one: start from nothing"], ["same", "The same: resume from its checkpoint"]];
  const fields = [
    hasFailedTrials(job) && { name: "trials", label: "Trials", options: trials, value: "failed" },
    canResume(job) && { name: "folder", label: "Output folder", options: folders, value: job.reason === "time_limit" ? "same" : "new" },
    { name: "duration", label: "Time limit", required: false, help: "Such as 90m or 12h. Leave it empty for the same." },
  ];
  // One key for each request, so that trying again after a lost answer makes no second job.
  const key = newKey();
  async function submit({ trials, folder, duration }) {
    const body = { failed: trials === "failed", resume: folder === "same", changes: { duration } };
    const again = await api(`jobs/${job.id}/rerun`, "POST", { ...body, idempotency_key: [key, trials, folder, duration].join() });
    location.assign(jobUrl(again.id));
  }
  const title = `Run ${kindOf(job)} ${job.name ?? job.id} again`;
  ask({ title, text: whatRunsAgain(job), fields: fields.filter(Boolean), verb: "Run", dismiss: "Close", submit });
}

export const editLink = (id, style) => link("Edit and send again", `${hubUrl}devpod/jobs/new?from=${id}`, id, style);

// `current` gives the job as it is at the click, since a button that looks the same is not drawn again.
export function rerunButtons(job, current) {
  if (job.interactive) return [];
  const mayRepeat = !(isActive(job) && isInPipeline(job));
  const mayFollow = !["failed", "cancelled"].includes(job.state) && !job.stage;
  return [
    mayRepeat && job.kind !== "pipeline" && editLink(job.id),
    mayRepeat && action("Run again", job.id, () => true, async () => askHow(current()), "btn-outline-secondary"),
    mayFollow && link("Add a job after it", `${hubUrl}devpod/jobs/new?after=${job.id}`, job.id),
  ];
}
