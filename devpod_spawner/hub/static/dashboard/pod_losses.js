// What stopping a dev pod loses, asked in the same words wherever it can be stopped.

import { moment } from "../lib/times.js";

export function stopQuestion(pod) {
  const booked = pod.queue?.booked_for;
  if (pod.state === "queued") {
    return `Cancel ${pod.name}? It loses its ${booked ? `booking for ${moment(booked).textContent}` : "place in the queue"}.`;
  }
  const files = pod.persist === false ? `its scratch workspace is lost, with all that is in ${pod.home}` : "its disks stay";
  return `Stop ${pod.name}? Its programs end, and ${files}.`;
}
