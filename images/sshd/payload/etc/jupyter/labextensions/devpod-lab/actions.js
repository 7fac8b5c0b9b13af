// The dialogs that extend a lease, resize the pod and run a file as a job. Each gives the first step for `openDialog`.

import { field, input, select } from "./dialog.js";
import { act } from "./pod.js";
import { clock, dashboard, duration, element } from "./view.js";

const paragraph = (...children) => element("p", {}, ...children);
const filledIn = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value.trim()));
const sizeOf = (status) => (status.gpus ? `${status.gpu_type}:${status.gpus}` : "cpu");

export const isResizing = (status) => ["waiting", "blocked", "warning", "stopping"].includes(status?.resize?.state);

// In a resize the pod's own GPUs count too, so what is free just now says little.
async function gpuField(chosen, { withWaits }) {
  const options = (await act("GET", "hub/gpus")).flatMap((gpu) =>
    gpu.sizes
      .filter((size) => size.fits || size.can_wait || !withWaits || `${gpu.name}:${size.count}` === chosen)
      .map((size) => [`${gpu.name}:${size.count}`, `${size.count} × ${gpu.title}${withWaits && !size.fits ? " (waits its turn)" : ""}`]),
  );
  if (chosen !== "cpu" && !options.some(([value]) => value === chosen)) options.unshift([chosen, chosen]);
  return field("GPUs", select("gpu", [["cpu", "No GPU"], ...options], chosen));
}

// `leases` has { path, title, ends_at } for the pod, or for each kernel that holds GPUs.
export function extend(leases) {
  const texts = leases.map((each) => [each.path, `${each.title} ends ${clock(new Date(each.ends_at * 1000))}`]);
  return {
    content: [
      leases.length > 1 ? field("Lease", select("path", texts)) : paragraph(`${texts[0][1]}.`),
      field("By how long", input("by", { value: "1h", required: true }), "Such as 90m or 2h."),
    ],
    verb: "Add time",
    submit: async ({ path = leases[0].path, by }) => void (await act("POST", `hub/${path}/extend`, { by })),
  };
}

function programList(programs) {
  const item = (program) => element("li", {}, element("code", {}, program.title), program.busy && element("strong", {}, " busy"));
  return programs.length ? [paragraph("These will end:"), element("ul", {}, programs.map(item))] : [];
}

function confirmResize(preview, request) {
  const busy = preview.programs.filter((program) => program.busy);
  const agree = element("label", { className: "devpod-check" }, input("end", { type: "checkbox" }), "End the busy ones, and do not wait for them");
  return {
    content: [paragraph(preview.message), ...programList(preview.programs), busy.length > 0 && agree],
    verb: "Resize",
    submit: async ({ end }) => void (await act("POST", "hub/pod/resize", { ...request, end: end ? busy.map(({ id }) => id) : [] })),
  };
}

function pendingResize(resize) {
  const busy = resize.programs.filter((program) => program.busy && !program.agreed);
  const choices = [["cancel", "Cancel the resize"], ...(busy.length ? [["end", "End the busy programs at its turn"]] : [])];
  return {
    content: [paragraph(resize.message), ...programList(resize.programs), busy.length > 0 && field("What to do", select("choice", choices))],
    verb: busy.length ? "Apply" : "Cancel the resize",
    dismiss: "Close",
    async submit({ choice }) {
      await (choice === "end" ? act("POST", "hub/pod/resize", { end: busy.map(({ id }) => id) }) : act("DELETE", "hub/pod/resize"));
    },
  };
}

export async function resize(status) {
  const pod = await act("GET", "hub/pod");
  if (isResizing(pod)) return pendingResize(pod.resize);
  const placeholder = "As it is, or the new GPUs’ share";
  return {
    content: [
      pod.resize?.state === "failed" && paragraph(pod.resize.message),
      await gpuField(sizeOf(status), { withWaits: false }),
      field("CPU cores", input("cpu", { placeholder })),
      field("Memory", input("memory", { placeholder }), "Such as 64Gi."),
      field("New lease", input("duration", { placeholder: status.gpus ? "Keep its end" : "The usual time" }), "Such as 4h."),
    ],
    verb: "Next",
    async submit(values) {
      const request = filledIn(values);
      if (request.gpu === sizeOf(status) && (request.cpu || request.memory)) delete request.gpu; // the other stays as it is
      return confirmResize(await act("POST", "hub/pod/resize", { ...request, dry_run: true }), request);
    },
  };
}

function submitted({ job, notes }, name) {
  const start = job.queue?.latest_start ?? job.queue?.estimated_start;
  const at = (time) => clock(new Date(time));
  const likely = job.queue?.likely_from ? `likely ${at(job.queue.likely_from)} to ${at(job.queue.likely_until)}, ` : "";
  const link = element("a", { href: `${dashboard}jobs/${job.id}`, target: "_blank" }, `job ${job.id}`);
  const kept = name.endsWith(".ipynb") ? `The notebook with its outputs will be ${job.output_dir}/${name}.` : `Its output folder is ${job.output_dir}.`;
  return {
    content: [
      paragraph("Submitted as ", link, ". It goes on if you close this tab or stop the pod."),
      start && new Date(start) - Date.now() > 60000 && paragraph(`It waits its turn, and starts ${likely}by ${at(start)} at the latest.`),
      job.output_dir && paragraph(kept),
      ...notes.map((note) => paragraph(note)),
    ],
  };
}

// `file` is { path, gpu }, where `gpu` is what the notebook's kernel asks for.
export async function runAsJob(status, file) {
  const name = file.path.split("/").pop();
  const isNotebook = name.endsWith(".ipynb");
  const [gpus, limits] = await Promise.all([gpuField(file.gpu ?? sizeOf(status), { withWaits: true }), act("GET", "hub/limits")]);
  const limit = input("for");
  const showUsualLimit = () => {
    const lease = limits.leases.find((each) => each.gpu_type === gpus.querySelector("select").value.split(":")[0]);
    limit.placeholder = lease ? duration(lease.job_default_seconds) : "";
  };
  gpus.onchange = showUsualLimit;
  showUsualLimit();
  return {
    content: [
      paragraph(`It has been saved. It will run ${isNotebook ? "from its first cell, " : ""}apart from this pod, with the same image and disks.`),
      gpus,
      field("Time limit", limit, "Such as 90m or 12h."),
      !isNotebook && field("Arguments", input("arguments"), "As in a terminal, such as --lr 3e-4."),
    ],
    verb: "Run",
    submit: async (values) => submitted(await act("POST", "job", { ...filledIn(values), path: file.path }), name),
  };
}
