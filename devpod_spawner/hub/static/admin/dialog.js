// The one dialog in which every action is confirmed. A refusal is shown in it, and what was typed stays.

import { patch, refocus } from "./patch.js";
import { say } from "../lib/api.js";
import { el } from "../lib/view.js";
import { withLabel } from "../lib/wording.js";

const dialog = document.getElementById("action");
const form = dialog.querySelector("form");
const submit = document.getElementById("action-submit");
let asking = null;

export function field(name, label, hint, attributes = {}) {
  const id = `action-field-${name}`;
  const usual = { id, name, class: "form-control", required: "", maxlength: 255, autocomplete: "off" };
  return el(
    "div",
    { class: "mb-3" },
    el("label", { class: "form-label", for: id }, label),
    el("input", { ...usual, "aria-describedby": `${id}-hint`, ...attributes }),
    el("div", { class: "form-text", id: `${id}-hint` }, hint),
  );
}

export const reasonField = (hint = "The user is told, and it goes in the audit log.") =>
  field("reason", "Reason", hint, { maxlength: 500, pattern: ".*\\S.*" });

export function optionalField(...given) {
  const made = field(...given);
  made.querySelector("input").required = false;
  return made;
}

// `choices` has each value's title.
export function choiceField(name, label, hint, choices) {
  const made = field(name, label, hint);
  const input = made.querySelector("input");
  const options = Object.entries(choices).map(([value, title]) => el("option", { value }, title));
  input.replaceWith(el("select", { id: input.id, name, class: "form-select", "aria-describedby": `${input.id}-hint` }, options));
  return made;
}

export const endField = (hint) => optionalField("until", "Until", hint, { type: "datetime-local" });
export const endOf = (typed) => (typed ? new Date(typed).toISOString() : null);

export function offer(label, possible = true) {
  submit.textContent = label;
  submit.disabled = !possible;
}

export function showProblem(error) {
  say("action-problem", error && withLabel(error, form));
  for (const input of form.querySelectorAll("input")) input.classList.toggle("is-invalid", input.name === error?.field);
}

// Opens the dialog. `act` gets the fields' values, and returns the sentence that says what was done, or null to stay open.
export function ask({ title, text, fields, label, danger = false, act }) {
  const opener = document.activeElement;
  asking = { act, opener, section: opener.closest("section, main"), busy: false };
  document.getElementById("done").hidden = true;
  patch("action-title", title);
  patch("action-text", text);
  document.getElementById("action-fields").replaceChildren(...fields);
  submit.className = `btn ${danger ? "btn-danger" : "btn-primary"}`;
  offer(label);
  showProblem(null);
  dialog.showModal();
  form.querySelector("input, select, button").focus();
}

export const afterAction = (listener) => dialog.addEventListener("acted", listener);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const mine = asking;
  if (mine.busy) return;
  const stillOpen = () => asking === mine && dialog.open;
  mine.busy = true;
  submit.classList.add("disabled");
  showProblem(null);
  say("problem", null);
  try {
    const values = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
    const done = await mine.act(values);
    if (done) {
      patch("done-text", done);
      document.getElementById("done").hidden = false;
      if (stillOpen()) dialog.close();
    }
  } catch (error) {
    if (stillOpen()) showProblem(error);
    else say("problem", error.message);
  }
  mine.busy = false;
  if (asking === mine) submit.classList.remove("disabled");
  dialog.dispatchEvent(new Event("acted"));
});

dialog.addEventListener("close", () => dialog.open || refocus(asking.opener, asking.section));
document.getElementById("action-cancel").addEventListener("click", () => dialog.close());
document.getElementById("done-close").addEventListener("click", () => {
  document.getElementById("done").hidden = true;
  refocus(asking.opener, asking.section);
});
