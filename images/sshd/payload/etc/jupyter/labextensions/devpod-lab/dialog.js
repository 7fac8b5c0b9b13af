// A form over JupyterLab. Unlike JupyterLab's own dialogs, it stays open while the hub answers, and after a refusal.

import { element } from "./view.js";

export function field(label, control, help) {
  return element("label", {}, element("span", {}, label), control, help && element("small", {}, help));
}

export const input = (name, properties) => element("input", { name, autocomplete: "off", spellcheck: false, ...properties });

export function select(name, options, chosen) {
  return element("select", { name }, options.map(([value, text]) => element("option", { value, selected: value === chosen }, text)));
}

// `begin` gives the first step, and each step's `submit` gives the next, or nothing to close the dialog.
// A step is { content, verb, submit, dismiss }, and `submit` takes the form's values.
export function openDialog(title, begin, onClose) {
  const [body, problem] = [element("div", {}, element("p", {}, "Asking the hub…")), element("p", { role: "alert" })];
  const main = element("button", { className: "devpod-main", hidden: true });
  const close = element("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = element("form", {}, element("h2", {}, title), body, problem, element("footer", {}, close, main));
  const dialog = element("dialog", { className: "devpod-dialog", ariaLabel: title }, form);
  dialog.onclose = () => {
    dialog.remove();
    onClose();
  };

  async function advance(next) {
    [main.disabled, problem.textContent] = [true, ""];
    try {
      const step = await next();
      if (!step) return dialog.close();
      body.replaceChildren(...step.content.filter(Boolean));
      Object.assign(main, { hidden: !step.verb, textContent: step.verb, disabled: false });
      close.textContent = step.dismiss ?? (step.verb ? "Cancel" : "Close");
      form.onsubmit = (event) => {
        event.preventDefault();
        advance(() => step.submit(Object.fromEntries(new FormData(form))));
      };
      (body.querySelector("input, select, a") ?? close).focus();
    } catch (error) {
      if (main.hidden) body.replaceChildren();
      [main.disabled, problem.textContent] = [false, error.message];
    }
  }

  // JupyterLab would take these keys for its shortcuts.
  dialog.setAttribute("data-lm-suppress-shortcuts", "true");
  document.body.append(dialog);
  dialog.showModal();
  advance(begin);
}
