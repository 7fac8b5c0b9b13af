// A disk's state and use, as the dashboard and the Disks page show them.

import { bytes, el } from "../lib/view.js";

const STATES = {
  not_created: ["made at your first start", "secondary"],
  pending: ["made at its first use", "secondary"],
  ready: ["ready", "success"],
  lost: ["missing", "danger"],
  copying: ["being filled", "info"],
  creating: ["being taken", "info"],
  failed: ["failed", "danger"],
};

export function stateBadge({ state }) {
  const [word, colour] = STATES[state] ?? [state, "secondary"];
  return el("span", { class: `badge bg-${colour}-subtle text-${colour}-emphasis` }, word);
}

export function useInWords(disk) {
  if (disk.used_bytes == null) return bytes(disk.size_bytes);
  const percent = disk.used_percent == null ? "" : ` (${Math.round(disk.used_percent)}%)`;
  return `${bytes(disk.used_bytes)} of ${bytes(disk.size_bytes)}${percent}`;
}

export function meter(percent, isAlarming) {
  const bar = el("div", { class: `progress-bar ${isAlarming ? "bg-warning" : ""}`, style: `width: ${Math.min(100, percent)}%` });
  return el("div", { class: "progress", "aria-hidden": "true" }, bar);
}

export const nearlyFull = (disk) =>
  disk.warning && el("p", { class: "alert alert-warning small py-1 px-2", role: "status" }, disk.warning);
