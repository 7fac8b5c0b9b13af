// One dev pod, with all that its owner can do to it.

import { api, hubUrl } from "../lib/api.js";
import { endsSoon, extendButton, timeLeft } from "../lib/leases.js";
import { stopQuestion } from "./pod_losses.js";
import { rankList } from "./pod_ranks.js";
import { resizeBox, resizeButton } from "./pod_resize.js";
import { restartOffer } from "./pod_restart.js";
import { moment, upcoming } from "../lib/times.js";
import { action, aside, badge, between, bytes, el, gpus, isActive, link, pill } from "../lib/view.js";
import { waitingBox } from "../lib/waiting.js";
import { forPages } from "../lib/wording.js";

export function hubPage(page, user, pod) {
  const server = pod === "default" ? "" : `/${encodeURIComponent(pod)}`;
  return `${hubUrl}${page}/${encodeURIComponent(user)}${server}`;
}

export const neverStarted = (owner, name) => ({ owner, name, state: "stopped", notices: [] });

const pathOf = (pod) => `pods/${encodeURIComponent(pod.name)}`;
const atOnce = () => true;
const prompt = (text, button) =>
  el("div", { class: "devpod-prompt alert alert-warning py-2 px-3 mb-2" }, el("div", {}, text), button);

function connectButtons(pod) {
  const folder = `${pod.ssh_host}${encodeURI(pod.home)}`;
  const web = pod.state === "running" && [
    link("JupyterLab", pod.url, pod.name, "btn-jupyter"),
    link("VS Code in browser", `${pod.url}code/`, pod.name),
    link("TensorBoard", pod.tensorboard_url, pod.name),
  ];
  const editors = pod.ssh_ready && [
    link("VS Code", `vscode://vscode-remote/ssh-remote+${folder}`, pod.name),
    link("Cursor", `cursor://vscode-remote/ssh-remote+${folder}`, pod.name),
    link("Zed", `zed://ssh/${folder}`, pod.name),
    el("code", { class: "px-2" }, `ssh ${pod.ssh_host}`),
  ];
  return [web || link("Progress", hubPage("spawn-pending", pod.owner, pod.name), pod.name), editors].flat();
}

function facts(pod) {
  const all = [
    gpus(pod),
    pod.profiling && "profiling",
    pod.persist === false ? "scratch workspace" : pod.disk && pod.disk !== "workspace" && `disk ${pod.disk}`,
    pod.cpu && `${pod.cpu} CPU`,
    pod.memory_bytes && bytes(pod.memory_bytes),
    pod.node && !pod.ranks?.length && `on ${pod.node}`,
    pod.started_at && `up ${between(pod.started_at)}`,
    pod.expires_at && el("span", {}, timeLeft(pod.expires_at), ", until ", moment(pod.expires_at)),
    pod.ssh_node_port && `plain SSH on ${pod.node_address}:${pod.ssh_node_port}`,
  ];
  const listed = all.filter(Boolean).flatMap((fact) => [" · ", fact]);
  return el("p", { class: "mb-2" }, listed.slice(1), aside(pod.image));
}

const ACTIVITY_COLOURS = { active: "success", idle: "warning", unknown: "secondary" };

function activityLine({ state, detail, idle_since, exempt_until, gpu_percent, gpu_memory_bytes }) {
  const label = { active: "active", idle: idle_since ? `idle for ${between(idle_since)}` : "idle", unknown: "activity unknown" }[state];
  const held = gpu_memory_bytes ? `, holding ${bytes(gpu_memory_bytes)}` : "";
  return el(
    "p",
    { class: "devpod-activity small mb-2" },
    pill(label, ACTIVITY_COLOURS[state], "me-2"),
    detail,
    gpu_percent != null && ` GPUs at ${Math.round(gpu_percent)}%${held}.`,
    exempt_until && [" It is not stopped for being idle before ", moment(exempt_until), "."],
  );
}

const extend = (pod, refresh, style) => extendButton({ path: pathOf(pod), name: pod.name, end: pod.expires_at }, refresh, style);

function removeButton(pod, refresh) {
  const sure = () => confirm(`Remove ${pod.name}? Its name and its last choices are forgotten. Your disks stay.`);
  const remove = () => api(`${pathOf(pod)}/remove`, "POST").then(refresh);
  return pod.name !== "default" && el("div", { class: "ms-auto" }, action("Remove", pod.name, sure, remove));
}

function warnings(pod, refresh) {
  const stopsAt = pod.activity?.stops_at;
  const keep = () => api(`${pathOf(pod)}/keep`, "POST").then(refresh);
  const save = pod.persist === false ? `. All that is in ${pod.home} will be lost: copy it to another disk, or extend the lease.` : ". Save your work, or extend it.";
  return [
    stopsAt &&
      prompt(
        ["This pod is idle, and will be stopped ", ...upcoming(stopsAt), pod.persist === false ? ". Its scratch workspace will be lost." : ". Its disks stay."],
        action("Keep it", pod.name, atOnce, keep, "btn-jupyter"),
      ),
    endsSoon(pod.expires_at) &&
      prompt(["Its lease ends ", ...upcoming(pod.expires_at), save], extend(pod, refresh, "btn-jupyter")),
  ];
}

function buttons(pod, refresh) {
  // Its turn may come while the question is open.
  const end = () => api(`${pathOf(pod)}?if_waiting=${pod.state === "queued"}`, "DELETE").then(refresh);
  const sure = () => confirm(stopQuestion(pod));
  if (pod.state === "queued") return [action("Cancel", pod.name, sure, end)];
  if (isActive(pod)) {
    const more = pod.expires_at && !endsSoon(pod.expires_at) && extend(pod, refresh);
    return [...connectButtons(pod), el("div", { class: "devpod-buttons ms-auto" }, resizeButton(pod, refresh), more, action("Stop", pod.name, sure, end))];
  }
  const pick = (style) => link("Pick GPUs and start", hubPage("spawn", pod.owner, pod.name), pod.name, style);
  const again = restartOffer(pod, refresh);
  return [...(again ? [again.button, pick(), again.terms] : [pick("btn-jupyter")]), removeButton(pod, refresh)];
}

export function podCard(pod, refresh) {
  const live = isActive(pod) && pod.stage !== "stopping";
  const message = pod.message && el("p", { class: `mb-2 text-break ${pod.state === "failed" ? "text-danger-emphasis" : ""}` }, forPages(pod.message));
  return el(
    "div",
    { class: "card card-body mb-3", "data-pod": pod.name },
    el("h2", { class: "h5 d-flex gap-2 align-items-center" }, pod.name, el("small", {}, badge(pod))),
    (pod.started_at || pod.queue) && facts(pod),
    live && rankList(pod),
    live && pod.activity && activityLine(pod.activity),
    pod.queue ? waitingBox(pod) : message,
    resizeBox(pod, refresh),
    live && warnings(pod, refresh),
    pod.notices.map((notice) => el("p", { class: "alert alert-warning py-1 px-2 mb-2" }, forPages(notice))),
    pod.stage !== "stopping" && el("div", { class: "devpod-buttons" }, buttons(pod, refresh)),
  );
}
