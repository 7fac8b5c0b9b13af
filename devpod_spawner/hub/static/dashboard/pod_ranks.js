// The nodes of a dev pod that has several.

import { el, pill } from "../lib/view.js";

const COLOURS = { starting: "info", running: "success", stopping: "secondary", lost: "danger" };

function rankLine({ hostname, state, node, ssh_host }) {
  return el(
    "li",
    { class: "d-flex flex-wrap gap-2 align-items-baseline" },
    el("span", { class: "font-monospace" }, hostname),
    pill(state, COLOURS[state]),
    node && el("span", {}, `on ${node}`),
    state === "running" && el("code", {}, `ssh ${ssh_host}`),
  );
}

export const rankList = ({ ranks }) =>
  ranks?.length > 0 && el("ul", { class: "devpod-ranks list-unstyled small mb-2", "aria-label": "Nodes" }, ranks.map(rankLine));
