// Times in the browser's zone.

import { between, el } from "./view.js";
import { dayAndClock } from "./wording.js";

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

// Such as "today at 17:40".
export function moment(time) {
  const date = new Date(time);
  const title = date.toLocaleString(undefined, { dateStyle: "full", timeStyle: "long" });
  return el("time", { datetime: date.toISOString(), title }, dayAndClock(date));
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

// A moment as the value of a datetime-local field.
export const asTyped = (date) => new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);

// For a booking that was refused with the next free slot, a button that puts that time in `field`.
export function nextSlotButton({ nextSlot }, field) {
  function onclick() {
    field.value = asTyped(nextSlot);
    field.dispatchEvent(new Event("input", { bubbles: true }));
    field.focus();
  }
  return nextSlot && el("button", { type: "button", class: "btn btn-sm btn-outline-secondary ms-2", onclick }, "Use that time");
}
