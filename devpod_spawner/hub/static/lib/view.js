// Building pages from data. Text only ever becomes text nodes, never markup.

import { formatDuration } from "./durations.js";
import { say } from "./api.js";

// Makes an element. Children that are false, null or empty are left out.
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") element.onclick = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

// Fills the element `id`. An unchanged one is left alone, and one that changes keeps the keyboard's place.
export function show(id, ...children) {
  const place = document.getElementById(id);
  const fresh = el("div", {}, ...children);
  if (fresh.innerHTML === place.innerHTML) return;
  const focused = place.contains(document.activeElement) && document.activeElement.getAttribute("aria-label");
  place.replaceChildren(...fresh.childNodes);
  if (focused) place.querySelector(`[aria-label="${CSS.escape(focused)}"]`)?.focus();
}

// On a phone each row becomes a card, whose cells show their headings from `data-title`. A heading may be "" for buttons.
export function table(headings, rows, whenEmpty) {
  if (!rows.length) return el("p", { class: "text-body-secondary" }, whenEmpty);
  const heads = headings.map((heading) => el("th", { scope: "col" }, heading || el("span", { class: "visually-hidden" }, "Actions")));
  const titles = heads.map((head) => (head.querySelector(":scope > .visually-hidden") ? "" : head.textContent));
  const body = rows.map((cells) => el("tr", {}, cells.map((cell, column) => el("td", { "data-title": titles[column] }, cell))));
  const whole = el("table", { class: "table table-sm devpod-table" }, el("thead", {}, el("tr", {}, heads)), el("tbody", {}, body));
  return el("div", { class: "table-responsive" }, whole);
}

export const code = (text) => el("code", {}, text);
export const prose = (text, style = "") => text && el("span", { class: `devpod-text ${style}` }, text);
export const aside = (text) => prose(text, "small text-body-secondary");

export function link(label, href, about, style = "btn-outline-secondary") {
  return el("a", { href, class: `btn btn-sm ${style}`, "aria-label": `${label}: ${about}` }, label);
}

// A button that asks first, where `confirmed` says so, and shows a refusal at the top of the page.
export function action(label, about, confirmed, act, style = "btn-outline-danger") {
  let busy = false;
  async function onclick() {
    if (busy || !confirmed()) return;
    busy = true;
    say("problem", null);
    await act().catch((error) => say("problem", error.message));
    busy = false;
  }
  const attributes = { type: "button", class: `btn btn-sm ${style}`, "aria-label": `${label}: ${about}` };
  return el("button", { ...attributes, onclick }, label);
}

export const pill = (text, colour, style = "") => el("span", { class: `badge bg-${colour}-subtle text-${colour}-emphasis ${style}` }, text);

export function progressBar(percent, isAlarming) {
  const bar = el("div", { class: `progress-bar ${isAlarming ? "bg-warning" : ""}`, style: `width: ${Math.min(100, percent)}%` });
  return el("div", { class: "progress", "aria-hidden": "true" }, bar);
}

// Adds an option to a list, or gives the one that has this value its title.
export function offerOption(select, value, title = value) {
  const known = [...select.options].find((option) => option.value === value);
  if (!known) select.append(new Option(title, value));
  else if (known.text !== title) known.text = title;
}

const COLOURS = { running: "success", succeeded: "success", starting: "info", queued: "warning", failed: "danger" };

export function badge({ state, stage }) {
  const word = stage === "stopping" ? stage : state;
  return pill(word, COLOURS[word] ?? "secondary");
}

export const isActive = ({ state }) => ["queued", "starting", "running"].includes(state);

export function gpus(work) {
  const isSettled = work.ranks?.length || work.attempts?.length;
  const choices = !isSettled && work.gpu_choices?.map((choice) => choice.split(":").reverse().join(" × ")).join(" or ");
  const each = choices || (work.gpus ? `${work.gpus} × ${work.gpu_type}` : "CPU only");
  return work.nodes > 1 ? `${each}, on each of ${work.nodes} nodes` : each;
}

export function bytes(size) {
  const [unit, factor] = size >= 2 ** 40 ? ["TiB", 2 ** 40] : size >= 2 ** 30 ? ["GiB", 2 ** 30] : ["MiB", 2 ** 20];
  return size == null ? "" : `${Number((size / factor).toFixed(1))} ${unit}`;
}

// The time between two moments, roughly, such as "2h5m".
export const between = (from, to = Date.now()) => formatDuration((new Date(to) - new Date(from)) / 1000, { rough: true });

export const ago = (time) => time && el("time", { title: new Date(time).toLocaleString() }, `${between(time)} ago`);
