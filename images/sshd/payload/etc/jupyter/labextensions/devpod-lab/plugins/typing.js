// Tells the pod when someone types or scrolls, which keeps it from being taken for idle.

import { requestPod } from "../pod.js";

const EVERY_MS = 5000;
// Not "scroll", which a cell's growing output sets off too.
const EVENTS = ["keydown", "wheel", "touchmove"];

let typedAt = -Infinity;

function noteTyping(event) {
  if (!event.isTrusted || event.timeStamp - typedAt < EVERY_MS) return;
  typedAt = event.timeStamp;
  requestPod("edit", "POST").catch(() => {});
}

export default {
  id: "devpod-lab:typing",
  description: "Counts typing and scrolling as activity.",
  autoStart: true,
  activate() {
    for (const kind of EVENTS) addEventListener(kind, noteTyping, { capture: true, passive: true });
  },
};
