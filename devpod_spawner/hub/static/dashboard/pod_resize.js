// Changing a running pod's size: the dialog that says what would happen, and the resize that waits.

import { api } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { upcoming } from "../lib/times.js";
import { action, el, pill } from "../lib/view.js";
import { placeInQueue } from "../lib/waiting.js";

const pathOf = (pod) => `pods/${encodeURIComponent(pod.name)}/resize`;
const inTheWay = ({ programs }) => programs.filter(({ busy, agreed }) => busy && !agreed);
const ids = (programs) => programs.map(({ id }) => id);
const atOnce = () => true;

export const isResizing = ({ resize }) => Boolean(resize) && !["done", "failed"].includes(resize.state);

function programList({ programs }) {
  const state = ({ busy, agreed }) => pill(busy ? (agreed ? "busy, may end" : "busy") : "idle", busy ? "warning" : "secondary", "me-2");
  const line = (program) => el("li", { class: "text-break" }, state(program), el("code", {}, program.title));
  return programs.length > 0 && el("div", { class: "mt-2" }, "These will end:", el("ul", { class: "list-unstyled mb-0" }, programs.map(line)));
}

function confirmResize(pod, size, plan, refresh) {
  const busy = inTheWay(plan);
  const endBusy = el("input", { type: "checkbox", class: "form-check-input" });
  const choice = el("label", { class: "form-check mt-2" }, endBusy, "End the busy ones. Otherwise the resize waits until they have finished.");
  ask({
    title: `Resize ${pod.name}?`,
    text: [
      el("div", {}, plan.message),
      plan.queue && el("div", { class: "fw-bold" }, placeInQueue(plan.queue)),
      programList(plan) || el("div", { class: "mt-2" }, "None of your programs is running."),
      busy.length > 0 && choice,
    ],
    fields: [],
    verb: plan.queue ? "Resize when free" : "Resize",
    submit: () => api(pathOf(pod), "POST", { ...size, end: endBusy.checked ? ids(busy) : [] }).then(() => void refresh()),
  });
}

async function askForSize(pod, refresh) {
  const present = pod.gpus ? `${pod.gpu_type}:${pod.gpus}` : "cpu";
  const sizesOf = (gpu) => gpu.sizes.filter((size) => !size.over_quota).map(({ count }) => [`${gpu.name}:${count}`, `${count} × ${gpu.title} (${gpu.free} of ${gpu.total} free)`]);
  const options = new Map([[present, present], ...(await api("gpus")).flatMap(sizesOf), ["cpu", "No GPU"]]);
  const share = "Empty: as it is, or with other GPUs, their share.";
  ask({
    title: `Resize ${pod.name}`,
    text: "It works on until its turn, and then restarts at the same address, with its disks and its notebooks’ variables.",
    fields: [
      { name: "gpu", label: "GPUs", value: present, options },
      { name: "cpu", label: "CPU cores", help: share, required: false },
      { name: "memory", label: "Memory", help: `Such as 64Gi. ${share}`, required: false },
      { name: "duration", label: "New lease", help: "Such as 4h. Empty: a pod that keeps GPUs keeps its end.", required: false },
    ],
    verb: "Next",
    async submit({ gpu, ...rest }) {
      const size = gpu === present && (rest.cpu || rest.memory) ? rest : { gpu, ...rest };
      const plan = await api(pathOf(pod), "POST", { ...size, dry_run: true });
      setTimeout(confirmResize, 0, pod, size, plan, refresh); // once this dialog has closed
    },
  });
}

export const resizeButton = (pod, refresh) =>
  pod.state === "running" && pod.persist !== false && !isResizing(pod) && action("Resize", pod.name, atOnce, () => askForSize(pod, refresh), "btn-outline-secondary");

export function resizeBox(pod, refresh) {
  const { resize } = pod;
  if (!resize || resize.state === "done") return null;
  const busy = inTheWay(resize);
  const sure = () => confirm(`End ${busy.map(({ title }) => title).join(", ")} at the resize’s turn?`);
  const buttons = ["waiting", "blocked", "warning"].includes(resize.state) && [
    busy.length > 0 && action("End busy programs", pod.name, sure, () => api(pathOf(pod), "POST", { end: ids(busy) }).then(refresh)),
    action("Cancel resize", pod.name, atOnce, () => api(pathOf(pod), "DELETE").then(refresh), "btn-outline-secondary"),
  ];
  const colour = { failed: "danger", blocked: "warning", warning: "warning" }[resize.state] ?? "info";
  return el(
    "div",
    { class: `devpod-resize alert alert-${colour} py-2 px-3 mb-2 text-break` },
    el("div", {}, resize.message, resize.stops_at && [" It stops ", ...upcoming(resize.stops_at), "."]),
    resize.queue && el("div", { class: "fw-bold" }, placeInQueue(resize.queue)),
    programList(resize),
    buttons && el("div", { class: "devpod-buttons mt-2" }, buttons),
  );
}
