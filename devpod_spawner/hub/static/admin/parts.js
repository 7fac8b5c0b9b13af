// Words and small pieces that the parts of the admin panel share.

import { between, el } from "../lib/view.js";

export const number = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 1 });
export const count = (value, thing) => `${number(value)} ${thing}${value === 1 ? "" : "s"}`;
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
export const size = (gpus, type) => (gpus ? `${gpus} × ${type}` : "CPU only");
export const quiet = (text) => el("p", { class: "text-body-secondary mb-0" }, text);
export const note = (...text) => text.some(Boolean) && el("div", { class: "admin-note" }, ...text);
export const userText = (text) => text && el("bdi", { class: "admin-text" }, text);

const SHORT = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" });

export const localTime = (time) => SHORT.format(new Date(time));
export const moment = (time) => el("time", { datetime: time, title: FULL.format(new Date(time)) }, localTime(time));
export const until = (time) => between(Date.now(), time);

// The states in which a GPU is drawn, with their labels. Each has its own sign and pattern in admin.css, as well as its colour.
export const LOOKS = {
  active: "working",
  idle: "idle",
  unknown: "unknown",
  held: "held",
  foreign: "not ours",
  unavailable: "unavailable",
  free: "free",
};

export const swatch = (look) => el("span", { class: `admin-swatch admin-${look}`, "aria-hidden": "true" });
export const legend = (look, ...words) => el("span", { class: "admin-key", "data-key": look }, swatch(look), ...words);

// A column is {title, cell(item)}, with `heading` and `attributes` where its heading is more than its title.
export function dataTable(columns, items, keyOf, whenEmpty) {
  if (!items.length) return quiet(whenEmpty);
  const heading = (column) => el("th", { scope: "col", ...column.attributes }, column.heading ?? column.title);
  const cell = (column, item) => el("td", { "data-title": column.title, class: column.style ?? "" }, column.cell(item));
  const row = (item) => el("tr", { "data-key": keyOf(item) }, columns.map((column) => cell(column, item)));
  const head = el("thead", {}, el("tr", {}, columns.map(heading)));
  const table = el("table", { class: "table table-sm admin-table" }, head, el("tbody", {}, items.map(row)));
  return el("div", { class: "table-responsive" }, table);
}

export function actionsColumn(buttonsOf) {
  const heading = el("span", { class: "visually-hidden" }, "Actions");
  const cell = (item) => el("div", { class: "btn-group btn-group-sm" }, buttonsOf(item));
  return { title: "", heading, style: "admin-actions", cell };
}

export function button(label, about, onclick, style = "btn-outline-secondary") {
  const attributes = { type: "button", class: `btn btn-sm ${style}`, "data-key": label };
  return el("button", { ...attributes, "aria-label": `${label}: ${about}`, onclick }, label);
}

// Previous and Next for a long list. At either end the button stays focusable, so that the keyboard keeps its place.
export function pager(things, { total, page, perPage, turnTo, exact = true }) {
  if (total <= perPage) return null;
  function step(label, to) {
    const possible = to >= 1 && (to - 1) * perPage < total;
    const made = button(label, `page of ${things}`, () => possible && turnTo(to));
    made.setAttribute("aria-disabled", !possible);
    return made;
  }
  const shown = `${number((page - 1) * perPage + 1)}–${number(Math.min(page * perPage, total))}`;
  const range = exact ? `${shown} of ${number(total)} ${things}` : shown;
  const steps = el("div", { class: "btn-group" }, step("Previous", page - 1), step("Next", page + 1));
  return el("div", { class: "admin-pager", "data-key": "pager" }, el("span", {}, range), steps);
}
