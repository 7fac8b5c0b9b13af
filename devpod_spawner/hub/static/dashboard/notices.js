// What the hub and its admins have told the user. An admin's notice stays on top until it is dismissed.

import { moment } from "../lib/times.js";
import { action, el, show } from "../lib/view.js";
import { forPages } from "../lib/wording.js";

const AT_FIRST = 5;
let all = false;

// The browser stores the time of the last dismissed notice, since ids begin again when a hub gets a fresh database.
const dismissedKey = (user) => `devpod-notices-dismissed:${user}`;

function fromAdmins(notices, user) {
  const dismissed = Number(localStorage.getItem(dismissedKey(user)));
  const fresh = notices.filter(({ kind, at }) => kind.startsWith("admin") && new Date(at) > dismissed);
  if (!fresh.length) return null;
  async function dismiss() {
    localStorage.setItem(dismissedKey(user), Math.max(...fresh.map(({ at }) => new Date(at))));
    showNotices(notices, user);
  }
  return el(
    "div",
    { class: "devpod-prompt alert alert-warning mt-3 mb-0" },
    list(fresh),
    action("Dismiss", "notices from administrators", () => true, dismiss, "btn-outline-secondary"),
  );
}

const list = (notices) =>
  el("dl", { class: "devpod-notices" }, notices.flatMap(({ at, message }) => [el("dt", {}, moment(at)), el("dd", {}, forPages(message))]));

export function showNotices(notices, user) {
  function onclick() {
    all = !all;
    showNotices(notices, user);
  }
  const attributes = { type: "button", class: "btn btn-sm btn-link px-0", "aria-label": "Older notices", "aria-expanded": all };
  const toggle = notices.length > AT_FIRST && el("button", { ...attributes, onclick }, all ? "Hide older notices" : "Older notices");
  document.getElementById("notices-section").hidden = !notices.length;
  show("from-admins", fromAdmins(notices, user));
  show("notices", list(all ? notices : notices.slice(0, AT_FIRST)), toggle);
}
