// The time that a pod or a job has left, and adding to it.

import { api } from "./api.js";
import { ask } from "./dialog.js";
import { limits } from "./limits.js";
import { formatDuration } from "./durations.js";
import { moment } from "./times.js";
import { action, between, el } from "./view.js";

const USUAL_EXTENSION = 3600;

export const endsSoon = (end) => Boolean(end) && new Date(end) - Date.now() <= 1000 * Math.max(0, ...(limits?.warning_seconds ?? []));

export function timeLeft(end) {
  const text = new Date(end) > Date.now() ? `${between(Date.now(), end)} left` : "time is up";
  return el("span", { class: endsSoon(end) ? "text-warning-emphasis fw-bold" : "" }, text);
}

async function askHowLong(subject, refresh) {
  const { most_seconds: most, message: advice } = await api(`${subject.path}/extension`);
  if (!most) return ask({ title: `${subject.name} cannot be extended`, text: advice, fields: [], dismiss: "Close" });
  const value = formatDuration(Math.min(USUAL_EXTENSION, most));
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

// `subject` has the API's `path` of the pod or job, its `name` and its `end`.
export const extendButton = (subject, refresh, style = "btn-outline-secondary") =>
  action("Extend", subject.name, () => true, () => askHowLong(subject, refresh), style);
