// The time that a pod or a job has left, and adding to it.

import { api } from "./api.js";
import { leaseFor, limits } from "./limits.js";
import { moment, spelled } from "./times.js";
import { action, between, el } from "./view.js";

const USUAL_EXTENSION = 3600;

export const endsSoon = (end) => Boolean(end) && new Date(end) - Date.now() <= 1000 * Math.max(0, ...(limits?.warning_seconds ?? []));

export function timeLeft(end) {
  const text = new Date(end) > Date.now() ? `${between(Date.now(), end)} left` : "time is up";
  return el("span", { class: endsSoon(end) ? "text-warning-emphasis fw-bold" : "" }, text);
}

// `seconds` is all the time that it has been given so far.
function roomOf({ kind, gpuType, seconds }) {
  const most = leaseFor(limits, gpuType)?.[kind === "job" ? "job_max_seconds" : "max_seconds"];
  if (!most) return { room: Infinity, advice: "" };
  const exact = Math.max(0, Math.floor(most - seconds));
  const room = exact > 60 ? exact - (exact % 60) : exact;
  const advice = room ? `Up to ${spelled(room)} more, for ${spelled(most)} in all.` : `It has the most there is: ${spelled(most)}.`;
  return { room, advice };
}

// A dialog, because the page beneath is redrawn as time passes, which would wipe what is being typed.
function askHowLong(subject, refresh) {
  const { room, advice } = roomOf(subject);
  const by = el("input", { id: "extend-by", class: "form-control", required: "", autocomplete: "off", "aria-describedby": "extend-help" });
  by.value = spelled(Math.min(USUAL_EXTENSION, room || USUAL_EXTENSION));
  const refusal = el("p", { class: "alert alert-danger py-1 px-2 mt-2 mb-0", role: "alert", hidden: "" });
  const confirm = el("button", { class: "btn btn-jupyter" }, "Add time");
  const close = el("button", { type: "button", class: "btn btn-outline-secondary", onclick: () => dialog.close() }, "Close");
  const form = el(
    "form",
    {},
    el("h2", { id: "extend-title", class: "h5" }, `Extend ${subject.name}`),
    subject.end && el("p", {}, "It ends ", moment(subject.end), "."),
    el("label", { for: "extend-by", class: "form-label" }, "By how long"),
    by,
    el("div", { id: "extend-help", class: "form-text" }, `Such as 90m or 2h. ${advice}`),
    refusal,
    el("div", { class: "devpod-buttons mt-3" }, confirm, close),
  );
  const dialog = el("dialog", { class: "devpod devpod-dialog", "aria-labelledby": "extend-title" }, form);
  dialog.onclose = () => {
    dialog.remove();
    document.querySelector(`[aria-label="${CSS.escape(`Extend: ${subject.name}`)}"]`)?.focus();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    // A second press would add the time twice.
    confirm.disabled = true;
    try {
      await api(`${subject.path}/extend`, "POST", { by: by.value });
      dialog.close();
      await refresh();
    } catch (error) {
      Object.assign(refusal, { textContent: error.message, hidden: false });
      confirm.disabled = false;
      by.focus();
    }
  };
  document.body.append(dialog);
  dialog.showModal();
  by.select();
}

export const extendButton = (subject, refresh, style = "btn-outline-secondary") =>
  action("Extend", subject.name, () => true, async () => askHowLong(subject, refresh), style);
