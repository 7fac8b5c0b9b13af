// A pod's or a job's place in the queue, in words.

import { moment, upcoming } from "./times.js";
import { el } from "./view.js";
import { forPages } from "./wording.js";

// A moment, without its day if that is the day of the one `before`.
function after(before, time) {
  const shown = moment(time);
  const date = new Date(time);
  if (date.toDateString() === new Date(before).toDateString()) shown.textContent = date.toLocaleTimeString(undefined, { timeStyle: "short" });
  return shown;
}

export const likelyRange = ({ likely_from: from, likely_until: until }) => [after(Date.now(), from), " to ", after(from, until)];

export function whenItStarts(place) {
  const { estimated_start: start, held } = place;
  if (!start) return ["Estimated start: unknown."];
  if (!place.likely_from) return [held ? "Its start is held for " : "Estimated start: ", ...upcoming(start), "."];
  return ["Starts likely ", ...likelyRange(place), ", by ", after(place.likely_until, place.latest_start), " at the latest.", held ? " That time is held." : ""];
}

export function placeInQueue(place) {
  const { position, booked_for: booked } = place;
  if (booked) return ["Booked for ", ...upcoming(booked), "."];
  return [position ? `Number ${position} in the queue. ` : "", ...whenItStarts(place)];
}

export function waitingBox({ queue, message }) {
  const guarantee = queue.held && !queue.booked_for && "No extension or priority can delay it.";
  return el(
    "div",
    { class: "devpod-queue-place alert alert-info py-2 px-3 mb-2 text-break" },
    el("div", { class: "fw-bold" }, placeInQueue(queue)),
    el("div", {}, [guarantee, forPages(message)].filter(Boolean).join(" ")),
  );
}
