// The dashboard's list of the GPU kernels and shells that wait or run.

import { cancelButton, extendJobButton, jobLink } from "../jobs/parts.js";
import { api } from "../lib/api.js";
import { timeLeft } from "../lib/leases.js";
import { action, aside, badge, el, gpus, prose, show, table } from "../lib/view.js";
import { placeInQueue } from "../lib/waiting.js";

export const INTERACTIVE_PATH = "jobs?interactive=true&state=active";

function row(job, refresh) {
  const keep = () => api(`jobs/${job.id}/keep`, "POST").then(refresh);
  return [
    [`${job.interactive} `, jobLink(job.id), prose(job.name, "small")],
    job.pod,
    [badge(job), job.queue && prose(placeInQueue(job.queue), "small"), aside(job.message ?? job.activity?.detail)],
    gpus(job),
    job.expires_at && timeLeft(job.expires_at),
    el(
      "div",
      { class: "d-flex gap-2 justify-content-end" },
      job.activity?.stops_at && action("Keep it", job.id, () => true, keep, "btn-jupyter"),
      extendJobButton(job, refresh),
      cancelButton(job, refresh),
    ),
  ];
}

export function showInteractive(jobs, refresh) {
  document.getElementById("interactive-section").hidden = !jobs.length;
  const rows = jobs.map((job) => row(job, refresh));
  show("interactive", table(["What", "Dev pod", "State", "GPUs", "Lease", ""], rows, ""));
}
