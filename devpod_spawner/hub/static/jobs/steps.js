// A pipeline, drawn as its steps. Each stands behind all that it waits for, with a line from each.

import { jobUrl } from "./parts.js";
import { editLink } from "./rerun.js";
import { aside, badge, el, isActive, show } from "../lib/view.js";

const MOST_ABREAST = 5;
const [drawing, lines] = ["steps-drawing", "steps-lines"].map((id) => document.getElementById(id));
let shown = [];

function inStages(steps) {
  const depths = new Map();
  for (const { name, after, after_any } of steps) {
    depths.set(name, 1 + Math.max(-1, ...[...after, ...after_any].map((each) => depths.get(each) ?? -1)));
  }
  return [...new Set(depths.values())].sort((a, b) => a - b).map((depth) => steps.filter(({ name }) => depths.get(name) === depth));
}

function card(step, pipeline, openId) {
  const waits = [...step.after, ...step.after_any.map((name) => `${name} (any end)`)];
  const name = el("a", { href: jobUrl(step.job), "aria-label": `Step ${step.name}`, "aria-current": step.job === openId }, step.name);
  return el(
    "li",
    { class: "job-step", "data-step": step.name },
    el("div", { class: "devpod-heading" }, name, badge(step)),
    aside(waits.length > 0 && `After ${waits.join(", ")}`),
    aside(step.reason === "dependency_failed" ? "It never ran" : step.reused && "Reused from an earlier run"),
    step.state === "failed" && !step.reused && !isActive(pipeline) && step.job !== openId && editLink(step.job, "btn-outline-secondary mt-2"),
  );
}

function boxOf(name) {
  const box = drawing.querySelector(`[data-step="${CSS.escape(name)}"]`)?.getBoundingClientRect();
  const { left, top } = drawing.getBoundingClientRect();
  return box && new DOMRect(box.left - left, box.top - top, box.width, box.height);
}

function curve(from, to) {
  const isAbreast = getComputedStyle(document.getElementById("steps")).flexDirection === "row";
  const [x1, y1] = isAbreast ? [from.right, from.top + from.height / 2] : [from.left + from.width / 2, from.bottom];
  const [x2, y2] = isAbreast ? [to.left, to.top + to.height / 2] : [to.left + to.width / 2, to.top];
  const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2];
  return `M${x1},${y1} C${isAbreast ? `${x},${y1} ${x},${y2}` : `${x1},${y} ${x2},${y}`} ${x2},${y2}`;
}

function drawLines() {
  const paths = shown.flatMap((step) =>
    [...step.after, ...step.after_any].filter(boxOf).map((earlier) => {
      const path = document.createElementNS(lines.namespaceURI, "path");
      path.setAttribute("d", curve(boxOf(earlier), boxOf(step.name)));
      path.classList.toggle("job-any-end", step.after_any.includes(earlier));
      return path;
    }),
  );
  lines.replaceChildren(...paths);
}
new ResizeObserver(drawLines).observe(drawing);

// `openId` is the job whose page this is.
export function showSteps(pipeline, openId) {
  shown = pipeline.steps;
  const stages = inStages(shown);
  drawing.classList.toggle("job-steps-few", stages.length <= MOST_ABREAST);
  show("steps", stages.map((steps) => el("ul", {}, steps.map((step) => card(step, pipeline, openId)))));
  drawLines();
}
