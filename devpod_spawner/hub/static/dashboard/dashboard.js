// The dashboard: the user's pods, jobs, notices, disks and keys, and how to install the client.

import { api, hubUrl, keepCurrent, say } from "../lib/api.js";
import { stateBadge, useInWords } from "../disks/parts.js";
import { GPU_USE_PATH, showGpuUse } from "./gpu_use.js";
import { INTERACTIVE_PATH, showInteractive } from "./interactive.js";
import { jobTable } from "../jobs/parts.js";
import { quotaMeters, readLimits } from "../lib/limits.js";
import { showNotices } from "./notices.js";
import { hubPage, neverStarted, podCard } from "./pod_card.js";
import { SHARES_PATH, showShares } from "./shares.js";
import { action, code, el, prose, show, table } from "../lib/view.js";

const SHOWN_JOBS = 20;
const SHOWN_NOTICES = 50;
const user = document.getElementById("pods").dataset.user;
const hubAddress = new URL("..", new URL(hubUrl, location)).href.replace(/\/$/, "");

const change = (path, method) => () => api(path, method).then(refresh);

function diskRow(disk) {
  const kind = [disk.shared ? "shared" : "yours", disk.read_only && "read-only"].filter(Boolean).join(", ");
  return [disk.name, code(disk.mount_path), useInWords(disk), kind, [stateBadge(disk), prose(disk.warning, "text-warning-emphasis")]];
}

function keyRow(key) {
  const sure = () => confirm(`Remove the key ${key.title}?`);
  const remove = key.source === "added" && action("Remove", key.fingerprint, sure, change(`keys/${key.id}`, "DELETE"));
  return [prose(key.title), key.type, code(key.fingerprint), el("div", { class: "text-end" }, remove)];
}

const PARTS = {
  gpus(types) {
    const line = (gpu) => `${gpu.title}: ${gpu.free} of ${gpu.total} free${gpu.can_grow ? ", more on demand" : ""}`;
    show("gpus", types.map(line).join(" · "));
  },
  pods(pods) {
    const main = pods.some((pod) => pod.name === "default") ? [] : [neverStarted(user, "default")];
    show("pods", [...main, ...pods].map((pod) => podCard(pod, refresh)));
  },
  [INTERACTIVE_PATH]: (jobs) => showInteractive(jobs, refresh),
  [SHARES_PATH]: (shares) => showShares(shares, refresh),
  [GPU_USE_PATH]: showGpuUse,
  [`jobs?limit=${SHOWN_JOBS}`](jobs) {
    const none = ["None yet. In a pod's terminal, try ", code("devpodctl run -- python train.py"), "."];
    const more = jobs.length === SHOWN_JOBS && el("a", { href: `${hubUrl}devpod/jobs` }, "Older jobs");
    show("jobs", jobTable(jobs, refresh, none), more);
  },
  [`notices?limit=${SHOWN_NOTICES}`]: (notices) => showNotices(notices, user),
  disks(disks) {
    show("disks", table(["Name", "Folder", "Size", "Whose", "State"], disks.map(diskRow), "This hub keeps no disks."));
  },
  keys(keys) {
    const none = ["None yet. ", code("devpodctl login"), " makes one, or paste a public key here."];
    show("keys", table(["Key", "Type", "Fingerprint", ""], keys.map(keyRow), none));
  },
};

const refresh = keepCurrent(async () => {
  const quotas = (await readLimits())?.quotas ?? [];
  document.getElementById("quotas-section").hidden = !quotas.length;
  show("quotas", quotaMeters(quotas));
  await Promise.all(Object.entries(PARTS).map(([path, draw]) => api(path).then(draw)));
});

document.getElementById("new-pod")?.addEventListener("submit", (event) => {
  event.preventDefault();
  location.assign(hubPage("spawn", user, event.target.elements.pod.value));
});

document.getElementById("add-key").addEventListener("submit", async (event) => {
  event.preventDefault();
  const field = event.target.elements.key;
  if (/PRIVATE KEY|PuTTY-User-Key-File/.test(field.value)) {
    field.value = "";
    say("key-problem", "That is a private key, which must never leave your machine. It was not sent. Paste the .pub file.");
    return;
  }
  try {
    await api("keys", "POST", { key: field.value });
    field.value = "";
    say("key-problem", null);
    await refresh();
  } catch (error) {
    say("key-problem", error.message);
  }
});

const steps = document.getElementById("cli-steps");
steps.textContent = [
  `pip install ${hubAddress}/hub/devpod/${steps.dataset.wheel}`,
  `devpodctl login ${hubAddress}`,
  "devpodctl ssh-config",
].join("\n");
