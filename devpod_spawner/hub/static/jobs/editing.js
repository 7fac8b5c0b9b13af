// The submit form as a way to edit a job and send it again.
// Only what was edited is sent, so all that the form cannot show, such as the code, stays as it was.

import { api } from "../lib/api.js";
import { setRequest, valuesOf, valuesText } from "./fields.js";
import { jobLink, kindOf } from "./parts.js";
import { canResume, hasFailedTrials, isStep, whatRunsAgain } from "./rerun.js";
import { show } from "../lib/view.js";

// An edit of the first of each pair sends the second too: it is a part of that, or changes how the hub reads it.
const GOES_WITH = {
  other_gpu: "gpu",
  other_image: "image",
  python_folder: "python_env",
  workdir: "python_env",
  launcher: "command",
  profile: "profile_options",
  after: "after_any",
  after_any: "after",
};

function introduce(form, job, request) {
  document.title = `Edit ${job.name ?? job.id} · JupyterHub`;
  show("form-title", `Edit ${kindOf(job)} `, jobLink(job.id), " and send it again");
  const notes = [
    whatRunsAgain(job),
    request.snapshot && "It runs the code that was sent with it, unless you name a folder.",
    request.trials && `Its ${request.trials.length} listed trials stay as they are.`,
  ];
  show("form-about", notes.filter(Boolean).join(" "));
  if (request.snapshot) form.elements.workdir.placeholder = "the code sent with it";
  form.elements.name.parentElement.hidden = isStep(job); // later steps know it by that name
  document.getElementById("resume-choice").hidden = !canResume(job);
  document.getElementById("failed-choice").hidden = !hasFailedTrials(job);
}

// Fills the form once `choices` are there, and returns how to turn what it then holds into a rerun.
export async function edit(form, id, choices) {
  const path = `jobs/${encodeURIComponent(id)}`;
  const [job, asked] = await Promise.all([api(path), api(`${path}/request`), choices]);
  setRequest(form, asked);
  introduce(form, job, asked);
  const before = valuesOf(form);
  return ({ resume, failed, ...request }) => {
    const edited = Object.entries(valuesOf(form)).filter(([name, value]) => value !== before[name]);
    const names = new Set(edited.flatMap(([name]) => [name, GOES_WITH[name]]));
    for (const [name, text] of Object.entries(request.sweep ?? {})) {
      if (Object.hasOwn(asked.sweep ?? {}, name) && text === valuesText(asked.sweep[name])) request.sweep[name] = asked.sweep[name];
    }
    const changes = [...names].filter((name) => name in request || name in asked).map((name) => [name, request[name] ?? null]);
    return [`jobs/${job.id}/rerun`, { resume, failed, replace: true, changes: Object.fromEntries(changes) }];
  };
}
