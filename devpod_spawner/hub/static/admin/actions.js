// What an admin can do to a pod, a job, a waiting request and a user.

import { ask, field, reasonField } from "./dialog.js";
import { button, count, localTime } from "./parts.js";
import { api } from "../lib/api.js";
import { el } from "../lib/view.js";

const DANGER = "btn-outline-danger";

// The name and the API path of the work in a row of the table or of the queue.
function subject({ kind, owner, id, name }) {
  if (kind === "job") return { about: `${owner}'s job ${id}`, path: `admin/jobs/${id}` };
  return { about: `${owner}'s pod ${name}`, path: `admin/users/${encodeURIComponent(owner)}/pods/${encodeURIComponent(name)}` };
}

// The same for a trial's sweep, or false. A trial's id is its sweep's and a number.
function sweepOf({ kind, owner, id }) {
  const [sweep, trial] = id.split("-");
  return kind === "job" && trial && { about: `${owner}'s sweep ${sweep}`, path: `admin/jobs/${sweep}` };
}

// A button whose dialog posts its fields to `path`. It shares a `key` with the one that undoes it, and so the focus.
function posting(label, about, options) {
  const { path, key = label, title = `${label} ${about}`, text, fields = () => [], body, danger, done } = options;
  async function act(values) {
    await api(path, "POST", { ...values, ...body });
    return done(values);
  }
  const onclick = () => ask({ title, text, fields: [...fields(), reasonField()], label, danger, act });
  const made = button(label, about, onclick, danger ? DANGER : undefined);
  made.dataset.key = key;
  return made;
}

const durationField = (name, label, value) => field(name, label, "Such as 90m, 4h or 2d.", { value });

function warn({ about, path }) {
  const text = "Sends your reason to the user. Nothing is stopped.";
  return posting("Warn", about, { path: `${path}/warn`, title: `Warn about ${about}`, text, done: () => `Warned about ${about}.` });
}

const extend = ({ about, path }, end) =>
  posting("Extend", about, {
    path: `${path}/extend`,
    text: `It is due to end on ${localTime(end)}.`,
    fields: () => [durationField("by", "Add", "2h")],
    done: ({ by }) => `Extended ${about} by ${by}.`,
  });

const exempt = ({ about, path }) =>
  posting("Exempt", about, {
    path: `${path}/exempt`,
    text: "For this time it is not culled for being idle. Its lease still ends.",
    fields: () => [durationField("duration", "For", "24h")],
    done: ({ duration }) => `Exempted ${about} for ${duration}.`,
  });

const endExemption = ({ about, path }) =>
  posting("Unexempt", about, {
    path: `${path}/exempt`,
    key: "Exempt",
    title: `End the exemption of ${about}`,
    text: "It can be culled again when it is idle.",
    body: { duration: null },
    done: () => `Ended the exemption of ${about}.`,
  });

const stop = ({ about, path }, text, body) =>
  posting("Stop", about, { path: `${path}/stop`, text, body, danger: true, done: () => `Stopped ${about}.` });

function stopSweep(row) {
  const sweep = sweepOf(row);
  const text = "All its trials end, and those that wait leave the queue.";
  const done = () => `Stopped ${sweep.about}.`;
  return sweep && posting("Stop all", sweep.about, { path: `${sweep.path}/stop`, title: `Stop ${sweep.about}`, text, danger: true, done });
}

export function workButtons(work) {
  if (!work.may_manage || work.state === "stopping") return [];
  const target = subject(work);
  return [
    warn(target),
    work.expires_at && extend(target, work.expires_at),
    work.kind === "pod" && (work.activity?.exempt_until ? endExemption(target) : exempt(target)),
    stop(target, "Its programs end, and its disks stay. A scratch workspace is lost."),
    stopSweep(work),
  ];
}

const MOVES = {
  front: ["To front", "to the front", "It goes ahead of the others. Bookings and held starts keep their times."],
  back: ["To back", "to the back", "It goes behind the others."],
  normal: ["Undo move", "to its usual place", "Priority, fair share and age decide its place again."],
};

export function queueButtons(request, mayReorder) {
  if (!request.may_manage) return [];
  const target = subject(request);
  function move(key) {
    const to = request.moved === key ? "normal" : key;
    const [label, where, text] = MOVES[to];
    const { about } = sweepOf(request) || target;
    const [path, what] = [`admin/queue/${encodeURIComponent(request.id)}/move`, `${about} ${where}`];
    const done = () => `Moved ${what}.${to === "front" ? " Bookings and held starts keep their times." : ""}`;
    return posting(label, about, { path, key, title: `Move ${what}`, text, body: { to }, done });
  }
  const isFixed = request.booked_for || (request.moved === "front" && !mayReorder);
  const mayGoBack = !request.held || request.moved === "back";
  const mayGoForward = mayReorder && !(request.held && request.position === 1 && request.moved !== "front" && !sweepOf(request));
  const moves = isFixed ? [] : [mayGoForward && move("front"), mayGoBack && move("back")];
  return [...moves, stop(target, "It leaves the queue, and does not start.", { if_waiting: true }), stopSweep(request)];
}

export function offboard() {
  async function act({ user, reason }) {
    const gone = await api(`admin/users/${encodeURIComponent(user)}/offboard`, "POST", { reason });
    const ended = [count(gone.tokens, "token"), count(gone.keys, "key"), count(gone.pods, "pod"), count(gone.jobs, "job")];
    const notes = gone.notes.length > 0 && el("ul", { class: "mb-0 mt-1 ps-3" }, gone.notes.map((each) => el("li", {}, each)));
    return [`Offboarded ${gone.user}: ${ended.join(", ")}.`, notes];
  }
  ask({
    title: "Offboard a user",
    text: "Blocks them, and ends their tokens, SSH keys, sessions, pods and jobs. Their disks stay. A scratch workspace is lost.",
    fields: [field("user", "User", "Their whole name on this hub.", { pattern: ".*\\S.*" }), reasonField()],
    label: "Offboard",
    danger: true,
    act,
  });
}
