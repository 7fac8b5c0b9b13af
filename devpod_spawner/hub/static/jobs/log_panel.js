// The log on a job's page, with the choice of rank and attempt.

import { apiUrl } from "../lib/api.js";
import { LogLines } from "./log_lines.js";
import { LogStream } from "./log_stream.js";
import { el } from "../lib/view.js";

// The hub keeps this much of each ended rank, so opening a page starts no pod to read the disk.
const OPENING_BYTES = 64 * 1024;
const REDRAW_MS = 100;
const part = (name) => document.getElementById(`log-${name}`);
const [ended, open, state, whole, rank, attempt] = ["ended", "open", "state", "whole", "rank", "attempt"].map(part);
const screen = document.getElementById("log");
let stream;

function lineOf({ rank, text, note }, merged) {
  if (note) return el("div", { class: "devpod-log-note" }, note);
  return el("div", {}, merged && el("span", { class: "devpod-log-rank" }, `[rank ${rank}] `), text);
}

function follow(job) {
  stream?.stop();
  const chosen = Object.fromEntries([rank, attempt].filter(({ value }) => value).map(({ name, value }) => [name, value]));
  whole.href = `${apiUrl}jobs/${job.id}/logs?${new URLSearchParams({ ...chosen, _xsrf: window.jhdata.xsrf_token })}`;
  ended.replaceChildren();
  open.replaceChildren();

  const merged = job.nodes > 1 && !rank.value;
  const lines = new LogLines();
  let [drawn, timer, words] = [0, null, ""];
  function draw() {
    timer = null;
    if (stream.lines !== lines) return;
    const atEnd = screen.scrollTop + screen.clientHeight >= screen.scrollHeight - 8;
    // Only new lines are added, so a selection or a place further up stays.
    ended.append(...lines.ended.slice(Math.max(0, drawn - lines.dropped)).map((line) => lineOf(line, merged)));
    drawn = lines.dropped + lines.ended.length;
    for (let extra = ended.childElementCount - lines.ended.length; extra > 0; extra--) ended.firstChild.remove();
    open.replaceChildren(...lines.open.map((line) => lineOf(line, merged)));
    const amount = lines.dropped ? "Only the last lines are shown" : !drawn && !open.firstChild && "No output";
    state.textContent = [words, amount].filter(Boolean).join(" · ");
    if (atEnd) screen.scrollTop = screen.scrollHeight;
  }
  const tail = Math.max(4096, Math.floor(OPENING_BYTES / (merged ? job.nodes : 1)));
  stream = new LogStream(job.id, { ...chosen, tail }, lines, (now) => {
    words = now;
    if (timer === null) timer = setTimeout(draw, REDRAW_MS);
  });
  stream.run();
}

function offer(select, count, first, word) {
  for (let number = select.length - 1 + first; number < count + first; number++) {
    select.append(el("option", { value: number }, `${word} ${number}`));
  }
  select.hidden = count < 2;
}

export const reconnectLog = () => stream?.reconnect();

// Starts to follow the log, and keeps the choices current. Call it with each new state of the job.
export function showLog(job) {
  offer(rank, job.nodes, 0, "Rank");
  offer(attempt, job.attempt, 1, "Attempt");
  rank.onchange = attempt.onchange = () => follow(job);
  if (!stream) follow(job);
}
