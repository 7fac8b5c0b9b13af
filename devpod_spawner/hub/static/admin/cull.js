// "Cull idle". It stops only pods that its preview has shown.

import { ask, field, offer, reasonField, showProblem } from "./dialog.js";
import { count, dataTable, note, number, quiet, size, userText } from "./parts.js";
import { patch } from "./patch.js";
import { api } from "../lib/api.js";
import { formatDuration } from "../lib/durations.js";
import { between, el } from "../lib/view.js";

const TYPING_PAUSE_MS = 300;
const MOST_LISTED = 200;
const COLUMNS = [
  { title: "Owner", cell: (pod) => userText(pod.owner) },
  { title: "Pod", cell: (pod) => userText(pod.name) },
  { title: "GPUs", cell: (pod) => size(pod.gpus, pod.gpu_type) },
  { title: "Idle", cell: (pod) => pod.activity?.idle_since && between(pod.activity.idle_since) },
];

function freed({ gpus }) {
  const types = Object.entries(gpus).filter(([, amount]) => amount);
  return types.map(([type, amount]) => `${number(amount)} × ${type}`).join(", ") || "no GPUs";
}

function drawPreview(preview) {
  const { pods } = preview;
  if (!pods.length) return patch("cull-preview", quiet("No pod has been idle that long."));
  const table = dataTable(COLUMNS, pods.slice(0, MOST_LISTED), (pod) => pod.id);
  patch(
    "cull-preview",
    el("p", { class: "fw-bold mb-1", role: "status" }, `Stopping ${count(pods.length, "pod")} gives back ${freed(preview)}.`),
    el("div", { class: "admin-scroll", tabindex: 0, role: "group", "aria-label": "Pods that would be stopped" }, table),
    pods.length > MOST_LISTED && note(`And ${number(pods.length - MOST_LISTED)} more.`),
  );
}

export function cullIdle(idleAfterSeconds) {
  const idleFor = field("idle_for", "Idle for at least", "Such as 30m or 2h.", { value: formatDuration(idleAfterSeconds) });
  const input = idleFor.querySelector("input");
  let [shown, timer] = [[], undefined];

  async function preview() {
    const asked = input.value;
    const isCurrent = () => input.isConnected && input.value === asked;
    try {
      const answer = await api("admin/cull", "POST", { idle_for: asked.trim(), dry_run: true });
      if (!isCurrent()) return;
      shown = answer.pods.map((pod) => pod.id);
      showProblem(null);
      drawPreview(answer);
      offer(shown.length ? `Stop ${count(shown.length, "pod")}` : "Stop", shown.length > 0);
    } catch (error) {
      if (!isCurrent()) return;
      patch("cull-preview");
      showProblem(error);
    }
  }

  async function act(values) {
    const culled = await api("admin/cull", "POST", { ...values, only: shown });
    const spared = culled.spared.length;
    const others = spared ? ` ${count(spared, "pod")} had woken or ended since the preview.` : "";
    return `Stopped ${count(culled.pods.length, "idle pod")}, which gives back ${freed(culled)}.${others}`;
  }

  ask({
    title: "Cull idle pods",
    text: "Their disks stay. A scratch workspace is lost. Pods that are exempt, whose activity is unknown, or that wake before you confirm are spared.",
    fields: [idleFor, el("div", { id: "cull-preview", class: "mb-3" }, quiet("Looking…")), reasonField()],
    danger: true,
    act,
  });
  offer("Stop", false);
  input.addEventListener("input", () => {
    offer("Stop", false);
    clearTimeout(timer);
    timer = setTimeout(preview, TYPING_PAUSE_MS);
  });
  preview();
}
