// Times in the browser's zone.

import { between, el } from "./view.js";

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

const midnight = (date) => new Date(date).setHours(0, 0, 0, 0);
const NEAR_DAYS = { "-1": "yesterday", 0: "today", 1: "tomorrow" };

function dayOf(date) {
  const near = NEAR_DAYS[Math.round((midnight(date) - midnight(Date.now())) / 86_400_000)];
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return near ?? date.toLocaleDateString(undefined, { weekday: "short", day: "numeric", month: "short", year });
}

// Such as "today at 17:40".
export function moment(time) {
  const date = new Date(time);
  const clock = date.toLocaleTimeString(undefined, { timeStyle: "short" });
  const title = date.toLocaleString(undefined, { dateStyle: "full", timeStyle: "long" });
  return el("time", { datetime: date.toISOString(), title }, `${dayOf(date)} at ${clock}`);
}

// Such as "today at 17:40 (in 2h5m)".
export const upcoming = (time) => [moment(time), new Date(time) > Date.now() ? ` (in ${between(Date.now(), time)})` : " (any moment)"];

// Gives the value of a datetime-local field the offset that this zone has on that day, which may not be today's.
export function withOffset(local) {
  const date = new Date(local);
  if (Number.isNaN(date.getTime())) throw new Error("That date is out of range. Check its year.");
  const ahead = -date.getTimezoneOffset();
  if (!new Date(date.getTime() + ahead * 60_000).toISOString().startsWith(local)) {
    throw new Error(`The clocks in ${zone} skip that time. Choose another.`);
  }
  const padded = (number) => String(number).padStart(2, "0");
  return `${local}${ahead < 0 ? "-" : "+"}${padded(Math.floor(Math.abs(ahead) / 60))}:${padded(Math.abs(ahead) % 60)}`;
}
