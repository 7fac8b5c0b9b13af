// The time that a pod or a job has left, and adding to it.

import { api } from "./api.js";
import { ask } from "./dialog.js";
import { leaseFor, limits } from "./limits.js";
import { formatDuration } from "./durations.js";
import { moment } from "./times.js";
import { action, between, el } from "./view.js";

const USUAL_EXTENSION = 3600;

export const endsSoon = (end) => Boolean(end) && new Date(end) - Date.now() <= 1000 * Math.max(0, ...(limits?.warning_seconds ?? []));

export function timeLeft(end) {
  const text = new Date(end) > Date.now() ? `${between(Date.now(), end)} left` : "time is up";
  return el("span", { class: endsSoon(end) ? "text-warning-emphasis fw-bold" : "" }, text);
}

// The most seconds that can still be added, and that in words. `seconds` is all the time that has been given so far.
function longestExtension({ kind, gpuType, seconds }) {
  const limit = leaseFor(limits, gpuType)?.[kind === "job" ? "job_max_seconds" : "max_seconds"];
  if (!limit) return { most: Infinity, advice: "" };
  const exact = Math.max(0, Math.floor(limit - seconds));
  const most = exact > 60 ? exact - (exact % 60) : exact;
  const inAll = formatDuration(limit);
  return { most, advice: most ? `Up to ${formatDuration(most)} more, for ${inAll} in all.` : `It has the most there is: ${inAll}.` };
}

function askHowLong(subject, refresh) {
  const { most, advice } = longestExtension(subject);
  const value = formatDuration(Math.min(USUAL_EXTENSION, most || USUAL_EXTENSION));
  ask({
    title: `Extend ${subject.name}`,
    text: subject.end && ["It ends ", moment(subject.end), "."],
    fields: [{ name: "by", label: "By how long", value, help: `Such as 90m or 2h. ${advice}` }],
    verb: "Add time",
    dismiss: "Close",
    // Not awaited: the dialog must close first, to give the focus back before the button is redrawn.
    submit: (body) => api(`${subject.path}/extend`, "POST", body).then(() => void refresh()),
  });
}

export const extendButton = (subject, refresh, style = "btn-outline-secondary") =>
  action("Extend", subject.name, () => true, async () => askHowLong(subject, refresh), style);
