// The user's leases and quotas.

import { api } from "./api.js";
import { zone } from "./times.js";
import { el, progressBar } from "./view.js";

export const BOOKING_HELP = `Optional. In ${zone.replaceAll("_", " ")} time.`;

// The last answer of `readLimits`, or null.
export let limits = null;

// Fetches the limits, or keeps the last ones. They need the cluster, and pages such as the list of jobs must work without it.
export async function readLimits() {
  limits = await api("limits").catch(() => limits);
  return limits;
}

export const leaseFor = (known, gpuType) => known?.leases.find((lease) => lease.gpu_type === (gpuType || "cpu"));

const figure = (number) => number.toLocaleString(undefined, { maximumFractionDigits: 2 });

function meter({ title, group, used, set_aside: setAside, allowed }) {
  const taken = used + setAside;
  const percent = allowed ? Math.round((100 * taken) / allowed) : 100;
  const label = `${title[0].toUpperCase()}${title.slice(1)}${group ? ` (group ${group})` : ""}`;
  const parts = setAside > 0 && el("div", { class: "text-body-secondary" }, `${figure(used)} used, ${figure(setAside)} set aside for leases and bookings`);
  const share = el("span", { class: "text-nowrap" }, `${figure(taken)} of ${figure(allowed)}`);
  return el(
    "div",
    { class: "small" },
    el("div", { class: "d-flex gap-3 align-items-end" }, el("div", { class: "me-auto" }, `${label} `, parts), share),
    progressBar(percent, taken >= allowed),
  );
}

export const quotaMeters = (quotas) =>
  quotas.length > 0 && el("div", { class: "devpod-quotas", role: "group", "aria-label": "Your quotas" }, quotas.map(meter));
