// A disk's state and use, as the dashboard and the Disks page show them.

import { bytes, el, pill } from "../lib/view.js";
import { forPages } from "../lib/wording.js";

const STATES = {
  not_created: ["made at your first start", "secondary"],
  pending: ["made at its first use", "secondary"],
  ready: ["ready", "success"],
  lost: ["missing", "danger"],
  copying: ["being filled", "info"],
  creating: ["being taken", "info"],
  failed: ["failed", "danger"],
};

export const stateBadge = ({ state }) => pill(...(STATES[state] ?? [state, "secondary"]));

export function useInWords(disk) {
  if (disk.used_bytes == null) return bytes(disk.size_bytes);
  const percent = disk.used_percent == null ? "" : ` (${Math.round(disk.used_percent)}%)`;
  return `${bytes(disk.used_bytes)} of ${bytes(disk.size_bytes)}${percent}`;
}

export const nearlyFull = (disk) =>
  disk.warning && el("p", { class: "alert alert-warning small py-1 px-2", role: "status" }, forPages(disk.warning));
