// What a job asked for and what became of it, as the list on its page.

import { dataText, sweepText, variablesText } from "./fields.js";
import { commandText, jobLink, ranFor, shortened, trialCounts } from "./parts.js";
import { timeLeft } from "../lib/leases.js";
import { formatDuration } from "../lib/durations.js";
import { moment } from "../lib/times.js";
import { ago, code, el, gpus, isActive } from "../lib/view.js";

const typed = (text) => text && el("code", { class: "job-typed" }, shortened(text, 4000));
const pairs = (values) => Object.entries(values).map(([name, value]) => `${name} = ${value}`).join(", ");
const links = (ids) => ids.length > 0 && ids.flatMap((id) => [", ", jobLink(id)]).slice(1);
const amount = (asked, limit) => [asked, limit && `at most ${limit}`].filter(Boolean).join(", ");

function timeLimit(job) {
  const runsOn = isActive(job) && !job.stage && job.expires_at;
  const left = runsOn ? [" · ", timeLeft(job.expires_at), ", until ", moment(job.expires_at)] : [];
  const least = job.min_time_seconds && job.state === "queued" ? `, or down to ${formatDuration(job.min_time_seconds)}` : "";
  const asked = job.asked_time_seconds ? ` of the ${formatDuration(job.asked_time_seconds)} asked for` : least;
  return job.time_limit_seconds && [formatDuration(job.time_limit_seconds) + asked, ...left];
}

function requeue(job) {
  if (!job.requeue) return "No: a lost node or a preemption ends it";
  return job.requeues && `At its time limit: ${job.requeued} of ${job.requeues} times so far`;
}

function placement(job, asked) {
  return {
    GPUs: gpus(job),
    CPU: amount(asked.cpu, asked.cpu_limit),
    Memory: amount(asked.memory, asked.memory_limit),
    "Scratch disk": asked.scratch,
    "Time limit": timeLimit(job),
    Priority: job.priority,
    Preemptible: job.preemptible && "Yes: it waits again when a regular request needs its GPUs",
    Retries: job.retries,
    Requeue: requeue(job),
    Profiling: job.profiling && "Yes",
    Launcher: job.launcher,
    Profile: asked.profile,
    Image: job.image,
    Workspace: asked.disk !== "workspace" && asked.disk,
    "Node selector": pairs(asked.node_selector ?? {}),
  };
}

// `asked` is the job's request, or empty if it has none.
export function facts(job, asked) {
  const commit = job.git_commit && ` of commit ${job.git_commit.slice(0, 12)}${job.git_dirty ? ", with changes" : ""}`;
  const all = {
    Command: typed(commandText(job.command)),
    Script: typed(asked.batch_script),
    Folder: typed(asked.workdir),
    Code: job.snapshot && `Snapshot ${job.snapshot.slice(0, 12)}${commit ?? ""}`,
    Variables: typed(variablesText(asked.env ?? {})),
    Environment: typed(asked.python_env?.folder),
    Packages: typed(asked.python_env?.file),
    Setup: typed(asked.setup),
    Data: typed(dataText(asked.data ?? [])),
    "Trial of": job.sweep && jobLink(job.sweep),
    Pipeline: job.pipeline && jobLink(job.pipeline),
    "After the success of": links(job.after),
    "After the end of": links(job.after_any),
    [job.output_id && job.kind === "job" && !job.sweep ? "Resumes" : "Rerun of"]: job.rerun_of && jobLink(job.rerun_of),
    Sweep: typed(sweepText(asked.sweep ?? {})),
    Parameters: shortened(pairs(job.parameters), 4000),
    Results: pairs(job.results),
    Trials: trialCounts(job),
    "Best trial": job.best_trial && [jobLink(job.best_trial), ", by ", code(job.best)],
    ...(job.kind !== "pipeline" && placement(job, asked)),
    Notices: asked.notify?.join(", "),
    Submitted: ago(job.submitted_at),
    "Ran for": ranFor(job),
    "Exit code": job.exit_code?.toString(),
  };
  const shown = Object.entries(all).filter(([, value]) => value);
  return shown.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]);
}
