// A pod's or a job's place in the queue, in words.

import { upcoming } from "./times.js";
import { el } from "./view.js";
import { forPages } from "./wording.js";

export function placeInQueue({ position, estimated_start: start, held, booked_for: booked }) {
  if (booked) return ["Booked for ", ...upcoming(booked), "."];
  const place = position ? `Number ${position} in the queue. ` : "";
  if (!start) return [`${place}Estimated start: unknown.`];
  return [place, held ? "Its start is held for " : "Estimated start: ", ...upcoming(start), "."];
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
