// The timeline: what runs, what is booked and what waits, against the browser's own clock.

import { chosen, query } from "./choices.js";
import { legend, localTime, note, number, quiet, size } from "./parts.js";
import { patch } from "./patch.js";
import { el } from "../lib/view.js";

const MOST_BARS = 100;
const MOST_TICKS = 8;
const HOUR = 3_600_000;
const PAST_SHARE = 1 / 8;
const TICK_HOURS = [1, 2, 3, 4, 6, 12, 24, 48, 120, 336];
const KINDS = { maintenance: "maintenance", reservation: "reserved", lease: "pod", job: "job", booking: "booked", held: "start held", waiting: "estimated" };
const GROUPS = { "Set aside": ["maintenance", "reservation"], Running: ["lease", "job"], Booked: ["booking"], Waiting: ["held", "waiting"] };
const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

// The times to mark on the axis: the wall clock's round hours, so also across a change to or from summer time.
function ticks(from, to) {
  const step = TICK_HOURS.find((hours) => (to - from) / (hours * HOUR) <= MOST_TICKS) ?? TICK_HOURS.at(-1);
  const start = new Date(from);
  const nth = (n) => new Date(start.getFullYear(), start.getMonth(), start.getDate(), n * step);
  const found = [];
  for (let n = 0; nth(n) < to; n++) if (nth(n) > from) found.push(nth(n));
  return found;
}

function span(bar) {
  if (!bar.start) return "start unknown";
  return `${localTime(bar.start)} to ${bar.end ? localTime(bar.end) : "no set end"}`;
}

function shape(bar, share) {
  if (!bar.start) return el("span", { class: "admin-offstage" }, "start unknown");
  const [left, right] = [share(bar.start), bar.end ? share(bar.end) : Infinity];
  const open = `${left < 0 ? "admin-open-start" : ""} ${right > 100 ? "admin-open-end" : ""}`;
  const [from, to] = [Math.min(Math.max(left, 0), 99.5), Math.min(right, 100)];
  const style = `left: ${from.toFixed(2)}%; width: ${Math.max(to - from, 0).toFixed(2)}%`;
  return el("span", { class: `admin-bar admin-${bar.kind}-bar ${open}`, style });
}

function row(bar, share) {
  const about = `${[bar.owner, bar.name].filter(Boolean).join(", ")}: ${size(bar.gpus, bar.gpu_type)}, ${KINDS[bar.kind]}, ${span(bar)}`;
  return el(
    "div",
    { class: "admin-lane", role: "img", title: about, "aria-label": about },
    el("div", { class: "admin-lane-name" }, el("bdi", {}, bar.owner), " ", el("bdi", { class: "text-body-secondary" }, bar.name)),
    el("div", { class: "admin-lane-size" }, size(bar.gpus, bar.gpu_type)),
    el("div", { class: "admin-track" }, shape(bar, share)),
  );
}

function chart({ now, bars }) {
  const ahead = chosen.hours * HOUR;
  const [from, to] = [Date.parse(now) - ahead * PAST_SHARE, Date.parse(now) + ahead];
  const share = (time) => (100 * (new Date(time) - from)) / (to - from);
  const at = (time, style, text) => el("span", { class: style, style: `left: ${share(time).toFixed(2)}%` }, text);
  const marks = ticks(from, to);
  const hasRoom = (tick) => Math.abs(share(tick) - share(now)) > 7 && share(tick) > 4 && share(tick) < 96;
  const labels = marks.filter(hasRoom).map((tick) => at(tick, "admin-tick", (tick.getHours() ? CLOCK : DAY).format(tick)));
  const axis = el("div", { class: "admin-track" }, at(now, "admin-now", "now"), labels);
  // Each group scrolls by itself, so that a long list of leases does not push the queue out of sight.
  function group(title, members) {
    const rules = el("div", { class: "admin-rules" }, at(now, "admin-now"), marks.map((tick) => at(tick, "")));
    const lanes = el("div", { class: "admin-lanes" }, rules, members.map((bar) => row(bar, share)));
    const attributes = { class: "admin-group", tabindex: 0, role: "group", "aria-label": title, "data-key": title };
    return members.length > 0 && el("div", attributes, lanes);
  }
  return el(
    "div",
    { class: "admin-chart" },
    el("div", { class: "admin-lane admin-axis", "aria-hidden": "true" }, el("div"), el("div"), axis),
    Object.entries(GROUPS).map(([title, kinds]) => group(title, bars.filter((bar) => kinds.includes(bar.kind)))),
  );
}

export const timeline = {
  path: () => `timeline?${query({ hours: chosen.hours, gpu_type: chosen.gpu_type, limit: MOST_BARS })}`,
  draw(answer) {
    const { total, bars } = answer;
    const seen = new Set(bars.map((bar) => bar.kind));
    patch("timeline-legend", Object.entries(KINDS).map(([kind, word]) => seen.has(kind) && legend(`${kind}-bar`, word)));
    const more = total > bars.length && note(`${bars.length} of ${number(total)} are drawn. The tables below list the rest.`);
    patch("timeline", bars.length ? chart(answer) : quiet("No GPUs are held, booked or waited for in this time."), more);
  },
};
