// A dialog that asks before a change. It is no part of the page, because that is redrawn, which would wipe what is being typed.

import { el } from "./view.js";
import { withLabel } from "./wording.js";

function field({ name, label, help, value = "", required = true, options }) {
  const id = `devpod-dialog-${name}`;
  const input = options
    ? el("select", { id, name, class: "form-select" }, [...options].map(([option, title]) => el("option", { value: option }, title)))
    : el("input", { id, name, class: "form-control", autocomplete: "off", autocapitalize: "off", spellcheck: "false" });
  Object.assign(input, { value, required, maxLength: 100 });
  if (help) input.setAttribute("aria-describedby", `${id}-help`);
  return el(
    "div",
    { class: "mb-2" },
    el("label", { for: id, class: "form-label" }, label),
    input,
    help && el("div", { id: `${id}-help`, class: "form-text" }, help),
  );
}

// Opens the dialog. `submit` gets the fields that are not empty. Its refusal shows in the dialog, and what was typed stays.
// Without `submit`, it only tells.
// With `mustType`, the button works only once the first field holds that text.
// A field with `onlyIf` is there only while that function of the form's fields says so.
export function ask({ title, text, fields, verb, dismiss = "Cancel", mustType, submit }) {
  const opener = document.activeElement?.getAttribute("aria-label");
  const refusal = el("p", { class: "alert alert-danger py-1 px-2 mt-2 mb-0", role: "alert", hidden: "" });
  const confirm = el("button", { class: `btn ${mustType ? "btn-danger" : "btn-jupyter"}` }, verb);
  const cancel = el("button", { type: "button", class: "btn btn-outline-secondary", onclick: () => dialog.close() }, dismiss);
  const form = el(
    "form",
    {},
    el("h2", { id: "devpod-dialog-title", class: "h5" }, title),
    text && el("div", { class: "mb-3" }, text),
    fields.map(field),
    refusal,
    el("div", { class: "devpod-buttons mt-3" }, submit && confirm, cancel),
  );
  const dialog = el("dialog", { class: "devpod devpod-dialog", "aria-labelledby": "devpod-dialog-title" }, form);
  const first = form.querySelector("input, select") ?? (submit ? confirm : cancel);
  let isBusy = false;
  function allow() {
    confirm.disabled = isBusy || (Boolean(mustType) && first.value.trim() !== mustType);
    for (const { name, onlyIf } of fields.filter((each) => each.onlyIf)) {
      const input = form.elements.namedItem(name);
      input.disabled = input.parentElement.hidden = !onlyIf(form.elements);
    }
  }
  form.oninput = allow;
  form.onsubmit = async (event) => {
    event.preventDefault();
    isBusy = true;
    allow();
    const typed = [...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
    try {
      await submit(Object.fromEntries(typed));
      dialog.close();
    } catch (error) {
      Object.assign(refusal, { textContent: withLabel(error, form), hidden: false });
      isBusy = false;
      allow();
      (form.elements.namedItem(error.field) ?? first).focus();
    }
  };
  dialog.onclose = () => {
    dialog.remove();
    if (opener) document.querySelector(`[aria-label="${CSS.escape(opener)}"]`)?.focus();
  };
  allow();
  document.body.append(dialog);
  dialog.showModal();
  first.focus();
  first.select?.();
}
