// The map: each node, and who holds its GPUs.

import { choose, chosen, paging, query } from "./choices.js";
import { LOOKS, count, legend, note, pager, quiet, sum, until, userText } from "./parts.js";
import { patch } from "./patch.js";
import { el, pill } from "../lib/view.js";
import { forPages } from "../lib/wording.js";

const pages = paging("node_page", 16);
const REMARKS = { idle: ", idle", unknown: ", unknown" };
const NAMELESS = { foreign: "another app", hidden: "another user" };

const lookOf = (seat) => (seat.kind === "foreign" ? "foreign" : (seat.activity ?? "held"));

function showInTable(owner) {
  choose({ search: owner, kind: "", activity: "" });
  const table = document.getElementById("work-section");
  table.focus({ preventScroll: true });
  table.scrollIntoView();
}

function tile(look, gpus, name, about, onclick) {
  const attributes = { class: `admin-seat admin-${look}`, style: `--gpus: ${gpus}`, title: about };
  const lines = [el("bdi", {}, name), el("small", { "aria-hidden": "true" }, count(gpus, "GPU"), gpus > 1 && REMARKS[look])];
  const spoken = el("span", { class: "visually-hidden" }, about.slice(name.length));
  // Out of the tab order, which hundreds of these would swamp: the table's search does the same.
  if (onclick) return el("button", { ...attributes, type: "button", tabindex: -1, onclick }, lines, spoken);
  return el("div", { ...attributes, role: "img", "aria-label": about }, lines);
}

function seatTile(seat) {
  const who = seat.owner ?? NAMELESS[seat.kind];
  const facts = [
    seat.name && `${seat.kind} ${seat.name}`,
    count(seat.gpus, "GPU"),
    LOOKS[lookOf(seat)],
    seat.expires_at && `${until(seat.expires_at)} left`,
  ];
  const about = `${who}: ${facts.filter(Boolean).join(", ")}`;
  return tile(lookOf(seat), seat.gpus, who, about, seat.owner && (() => showInTable(seat.owner)));
}

function nodeCard(node) {
  const unheld = { free: node.free, unavailable: node.gpus - node.free - sum(node.seats, (seat) => seat.gpus) };
  const unheldTile = ([look, gpus]) => gpus > 0 && tile(look, gpus, look, `${count(gpus, "GPU")} ${look}`);
  const out = pill("out of service", "danger");
  const name = [el("b", {}, node.name), el("span", {}, `${node.gpus} × ${node.gpu_type}`), !node.in_service && out];
  const seats = [...node.seats.map(seatTile), ...Object.entries(unheld).map(unheldTile)];
  return el(
    "div",
    { class: "admin-node", role: "group", "aria-label": node.name, "data-key": `${node.name} ${node.gpu_type}` },
    el("div", { class: "admin-node-name" }, name),
    note(userText(node.note && forPages(`It ${node.note}.`))),
    el("div", { class: "admin-seats" }, seats),
  );
}

export const map = {
  path: () => `nodes?${query({ search: chosen.node_search, gpu_type: chosen.gpu_type, ...pages.query() })}`,
  draw({ total, items }) {
    const seen = new Set(items.flatMap((node) => node.seats.map(lookOf)));
    const none = chosen.node_search || chosen.gpu_type ? "No node matches." : "No node has GPUs just now.";
    patch("map-legend", Object.entries(LOOKS).map(([look, word]) => seen.has(look) && legend(look, word)));
    const nodes = items.length ? el("div", { class: "admin-nodes" }, items.map(nodeCard)) : quiet(none);
    patch("map", nodes, pager("nodes", pages.of(total)));
  },
};
