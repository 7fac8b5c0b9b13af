// The Notices page: the addresses where a user is told, and of what.

import { api, keepCurrent, say } from "../lib/api.js";
import { action, el, show } from "../lib/view.js";

const OCCASIONS = {
  start: "A job starts",
  end: "A job ends in any way",
  fail: "A job fails",
  pod: "A waiting pod starts",
  warning: "Warnings, such as of an idle pod",
};

const pathOf = ({ name }) => `notify/targets/${encodeURIComponent(name)}`;
let services;
// Changes go one after another, and the list is not redrawn from an answer that may be older than they are.
let saving = Promise.resolve();

function checkbox(target, occasion, title) {
  function onclick(event) {
    const when = [...event.target.closest("fieldset").querySelectorAll(":checked")].map(({ value }) => value);
    async function save() {
      say("problem", null);
      try {
        await api(pathOf(target), "PATCH", { when });
      } catch (error) {
        say("problem", error.message);
        for (const box of document.querySelectorAll("#targets input")) box.checked = box.defaultChecked;
      }
    }
    saving = saving.then(save);
    refresh();
  }
  const attributes = { type: "checkbox", class: "form-check-input", value: occasion, "aria-label": `${title}: ${target.name}`, onclick };
  const box = el("input", target.when.includes(occasion) ? { ...attributes, checked: "" } : attributes);
  return el("label", { class: "form-check form-check-inline" }, box, title);
}

async function sendTest(target) {
  say("outcome", `Sending a test to ${target.name}…`);
  const { sent, problem } = await api(`${pathOf(target)}/test`, "POST").finally(() => say("outcome", null));
  if (!sent) throw new Error(`Not sent to ${target.name}. ${problem}`);
  say("outcome", `Sent a test to ${target.name}.`);
}

function card(target) {
  const isSure = () => confirm(`Remove ${target.name} (${target.to})?`);
  const remove = () => api(pathOf(target), "DELETE").then(() => refresh());
  const title = el("h2", { class: "h6 mb-0 text-break" }, target.name, " ", el("span", { class: "fw-normal text-body-secondary" }, target.to));
  const buttons = el(
    "div",
    { class: "d-flex gap-2" },
    action("Send a test", target.name, () => true, () => sendTest(target), "btn-outline-secondary"),
    action("Remove", target.name, isSure, remove),
  );
  const boxes = Object.entries(OCCASIONS).map(([occasion, words]) => checkbox(target, occasion, words));
  const waiting = target.waiting > 0 && ` Notices that wait to be sent again: ${target.waiting}.`;
  return el(
    "div",
    { class: "border rounded p-3 mb-2" },
    el("div", { class: "d-flex flex-wrap gap-2 justify-content-between align-items-center mb-2" }, title, buttons),
    el("fieldset", { "aria-label": `When ${target.name} is told` }, boxes),
    target.problem && el("p", { class: "alert alert-warning py-1 px-2 mt-2 mb-0" }, target.problem, waiting),
  );
}

document.getElementById("add").onsubmit = async (event) => {
  event.preventDefault();
  const field = document.getElementById("address");
  try {
    const { name } = await api("notify/targets", "POST", { address: field.value });
    field.value = "";
    say("refusal", null);
    say("outcome", `Added ${name}. Send it a test to be sure.`);
    refresh();
  } catch (error) {
    say("refusal", error.message);
    field.focus();
  }
};

const refresh = keepCurrent(async () => {
  services ??= await api("notify/services");
  const saved = saving;
  await saved;
  const targets = await api("notify/targets");
  if (saved !== saving) return;
  const whenEmpty = services.length ? "Only on the dashboard, so far." : "This hub sends no notices out. Its operator can set DevPod.notify.";
  show("targets", targets.length ? targets.map(card) : el("p", {}, whenEmpty));
  const forms = services.map(({ title, example }) => el("li", {}, `${title}: ${example}`));
  show("services", "A URL is kept as a secret, and never shown again. This hub may send to:", el("ul", {}, forms));
  document.getElementById("add-section").hidden = !services.length;
}, 5);
