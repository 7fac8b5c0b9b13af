// A job's output folder on its page: browsing, looking at a file, downloading and deleting.

import { api, say } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { callFilesPod, download } from "./files_pod.js";
import { action, ago, bytes, code, el, isActive, prose, show, table } from "../lib/view.js";

const MOST_TEXT = 256 * 1024;
const MOST_IMAGE = 20 * 2 ** 20;
// A blob has the hub's origin, so only these types are ever given to one. An SVG or a page could hold a script.
const IMAGES = new Map(Object.entries({ png: "image/png", jpg: "image/jpeg", jpeg: "image/jpeg", gif: "image/gif", webp: "image/webp" }));
const [filter, viewer, crumbs] = ["filter", "viewer", "trail"].map((name) => document.getElementById(`outputs-${name}`));
const tell = (text) => show("outputs-state", text);
const size = (count) => (count < 1024 ? `${count} B` : count < 2 ** 20 ? `${Math.round(count / 1024)} KiB` : bytes(count));
let [outputId, trail, turn] = [null, [], 0];

// Runs a call and shows its answer, unless the user has asked for something else meanwhile.
async function attempt(call, use = () => {}) {
  const mine = ++turn;
  say("outputs-problem", null);
  tell("Reaching your disks…");
  try {
    const answer = await call();
    if (mine === turn) use(answer);
  } catch (error) {
    say("outputs-problem", error.message);
  }
  if (mine === turn) tell(null);
}

const read = (operation, query) => callFilesPod(`${outputId}/${operation}?${new URLSearchParams(query)}`, tell);

// `data-path` tells apart the buttons of folders that look alike, so that they are drawn again.
const opener = (text, { path }, onclick) => el("button", { type: "button", class: "job-open", "data-path": path, onclick }, text);

function downloadButton(entry, label = entry.kind === "file" ? "Download" : "Download as tar") {
  return action(label, entry.name, () => true, () => attempt(() => download(outputId, entry, tell)), "btn-outline-secondary");
}

function row(entry) {
  if (entry.kind === "other") return [prose(entry.name), prose("A special file, or a link that leads elsewhere"), null, null];
  const isFile = entry.kind === "file";
  const name = isFile ? opener(entry.name, entry, () => look(entry)) : opener(`${entry.name}/`, entry, () => enter([...trail, entry]));
  return [name, isFile && size(entry.size), ago(entry.modified * 1000), downloadButton(entry)];
}

function inOrder(a, b) {
  return (b.kind === "folder") - (a.kind === "folder") || a.name.localeCompare(b.name, undefined, { numeric: true });
}

function list(folders, match) {
  function draw({ entries, total }) {
    const hasMoved = folders !== trail;
    trail = folders;
    show("outputs-trail", trail.flatMap((each, index) => [opener(each.name, each, () => enter(trail.slice(0, index + 1))), " / "]));
    show(
      "outputs",
      total > entries.length && el("p", {}, `These are the first ${entries.length} of ${total} names. Type a part of one to find it.`),
      table(["Name", "Size", "Changed", ""], entries.sort(inOrder).map(row), match ? "No name matches." : "The folder is empty."),
    );
    document.getElementById("outputs-browser").hidden = false;
    if (!hasMoved) return;
    filter.value = "";
    viewer.hidden = true;
    crumbs.focus();
  }
  return attempt(async () => (await read("folder", { path: folders.at(-1).path, match })).json(), draw);
}

const enter = (folders) => list(folders, "");
filter.form.onsubmit = (event) => {
  event.preventDefault();
  list(trail, filter.value);
};

function contentOf(entry, data, type) {
  if (type) {
    const image = el("img", { src: URL.createObjectURL(new Blob([data], { type })), alt: entry.name });
    image.onload = () => URL.revokeObjectURL(image.src);
    return [image];
  }
  if (new Uint8Array(data).includes(0)) return [el("p", {}, "This file cannot be shown here. Download it.")];
  return [
    data.byteLength === MOST_TEXT && el("p", { class: "small mb-1" }, `Only its first ${size(MOST_TEXT)} are shown.`),
    el("pre", { class: "devpod-output devpod-log", tabindex: 0, role: "region", "aria-label": entry.name }, new TextDecoder().decode(data)),
  ];
}

function look(entry) {
  const type = entry.size <= MOST_IMAGE && IMAGES.get(entry.name.split(".").at(-1).toLowerCase());
  function draw(data) {
    show("outputs-viewer", el("h3", { class: "h6 text-break" }, entry.name), contentOf(entry, data, type));
    viewer.hidden = false;
    viewer.focus();
  }
  return attempt(async () => (await read("download", { path: entry.path, limit: type ? MOST_IMAGE : MOST_TEXT })).arrayBuffer(), draw);
}

async function askToDelete(job) {
  const removable = () => api(`jobs/${job.id}/removable-outputs`);
  const { folders: byId, shared_with: also } = await removable();
  const folders = Object.values(byId);
  async function submit() {
    // Asked again, since a job may have been resumed there while the dialog was open.
    const now = await removable();
    if (now.shared_with.some((id) => !also.includes(id))) throw new Error("Another job has run there since. Nothing was deleted: try again.");
    for (const id of Object.keys(now.folders)) await callFilesPod(id, tell, "DELETE");
    document.getElementById("outputs-browser").hidden = true;
    tell(`Deleted ${folders.join(", ")}.`);
  }
  const shared = also.length > 0 && el("strong", {}, ` It also holds outputs of ${also.join(", ")}, which go with it.`);
  const text = [`This deletes ${folders.join(", ")} for good, with all checkpoints and logs.`, shared];
  const fields = [{ name: "id", label: `Type ${job.id} to confirm` }];
  ask({ title: "Delete the outputs", text, fields, mustType: job.id, verb: "Delete", dismiss: "Keep them", submit });
}

export const hasOutputs = (job) => Boolean(job.started_at || job.output_id) && Boolean(job.output_dir || job.steps.length);

// The files pod is started only at a click, not by opening the page.
export function showOutputs(job) {
  outputId = job.output_id ?? job.id;
  const top = { name: job.output_dir, path: "", kind: "folder" };
  show("outputs-folder", job.output_dir ? code(job.output_dir) : "Open a step to see its outputs.");
  show(
    "outputs-buttons",
    job.output_dir && [action("Browse", job.output_dir, () => true, () => enter([top]), "btn-outline-secondary"), downloadButton(top, "Download all")],
    !isActive(job) && action("Delete outputs", job.id, () => true, () => askToDelete(job)),
  );
}
