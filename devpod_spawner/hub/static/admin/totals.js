// The headline, and a card for each GPU type.

import { chosen, offerGpuType } from "./choices.js";
import { LOOKS, count, legend, number, quiet, sum } from "./parts.js";
import { patch } from "./patch.js";
import { el, pill } from "../lib/view.js";

function headline(types, showsActivity) {
  const total = (field) => sum(types, (type) => type[field]);
  const doubtful = [
    total("idle") && `${number(total("idle"))} idle`,
    total("unknown") && `${number(total("unknown"))} unknown`,
  ].filter(Boolean);
  const held = `${count(total("held"), "GPU")} held${showsActivity && doubtful.length ? ` (${doubtful.join(", ")})` : ""}`;
  return `${held}, ${number(total("free"))} free, ${count(total("waiting"), "request")} waiting.`;
}

function card(type, showsActivity) {
  const { held, idle, unknown, foreign, unavailable, free } = type;
  const ours = showsActivity ? { active: held - idle - unknown, idle, unknown } : { held };
  const shares = Object.entries({ ...ours, foreign, unavailable, free });
  const segment = ([look, gpus]) => gpus > 0 && el("span", { class: `admin-${look}`, style: `flex-grow: ${gpus}` });
  const key = ([look, gpus]) => (gpus > 0 || look === "free") && legend(look, el("b", {}, number(gpus)), LOOKS[look]);
  const waiting = pill(`${number(type.waiting)} waiting`, "primary");
  return el(
    "div",
    { class: "card card-body admin-total", "data-key": type.gpu_type },
    el("div", { class: "devpod-heading" }, el("h2", { class: "h6 mb-0" }, type.title), type.waiting > 0 && waiting),
    el("div", {}, el("span", { class: "admin-figure" }, number(type.held)), ` of ${count(type.total, "GPU")} held`),
    el("div", { class: "admin-meter", "aria-hidden": "true" }, shares.map(segment)),
    el("div", { class: "admin-legend" }, shares.map(key)),
  );
}

export function drawTotals({ types }, showsActivity) {
  for (const type of types) offerGpuType(type.gpu_type, type.title);
  document.querySelector("[name=gpu_type]").hidden = types.length < 2 && !chosen.gpu_type;
  patch("summary", headline(types, showsActivity));
  patch("totals", types.length ? types.map((type) => card(type, showsActivity)) : quiet("This hub offers no GPUs."));
}
