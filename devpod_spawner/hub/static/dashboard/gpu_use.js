// The dashboard's charts: one for each of the user's pods and jobs that holds GPUs.

import { hubUrl } from "../lib/api.js";
import { meanAndPeak, outline, svg } from "../lib/plot.js";
import { bytes, code, el, gpus, show } from "../lib/view.js";

const SHOWN = 12;
const [WIDTH, HEIGHT] = [480, 100];
// A young pod's few points would otherwise be stretched over the whole width.
const LEAST_POINTS = 6;

export const GPU_USE_PATH = `top?limit=${SHOWN + 1}`;

function plot(use) {
  const history = [...Array(Math.max(0, LEAST_POINTS - use.history.length)).fill(null), ...use.history];
  const step = use.history_step_seconds * 1000;
  const timeStyle = step < 60_000 ? "medium" : "short";
  const clock = (index) =>
    new Date(new Date(use.history_until) - (history.length - index) * step).toLocaleTimeString(undefined, { timeStyle });
  const width = WIDTH / history.length;
  const point = (percent, index) =>
    svg(
      "rect",
      { class: "gpu-use-point", x: index * width, width, height: HEIGHT },
      svg("title", {}, `${clock(index)}: ${percent === null ? "not known" : `${Math.round(percent)}%`}`),
    );
  const { line, area } = outline(history, WIDTH, HEIGHT);
  const about = `GPU use of ${use.name}: ${meanAndPeak(history)}`;
  const labels = (style, texts) => el("div", { class: style, "aria-hidden": true }, texts.map((text) => el("span", {}, text)));
  return el(
    "div",
    { class: "gpu-use-plot" },
    labels("gpu-use-percents", ["100%", "50%", "0%"]),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": about },
      svg("path", { class: "gpu-use-grid", d: `M0 ${HEIGHT / 2}H${WIDTH}` }),
      svg("path", { class: "gpu-use-area", d: area }),
      svg("path", { class: "gpu-use-line", d: line }),
      ...history.map(point),
    ),
    labels("gpu-use-times", [clock(0), clock(history.length / 2), "now"]),
  );
}

function figures(use) {
  if (use.gpu_percent === null) return use.detail;
  const capacity = use.gpu_memory_gb ? ` of ${use.gpu_memory_gb} GiB` : "";
  const memory = use.gpu_memory_bytes !== null && `memory ${bytes(use.gpu_memory_bytes)}${capacity}`;
  const rest = [meanAndPeak(use.history), memory].filter(Boolean).map((text) => ` · ${text}`);
  return [el("strong", {}, `${Math.round(use.gpu_percent)}% now`), ...rest];
}

function card(use) {
  const page = `${hubUrl}devpod/jobs/${encodeURIComponent(use.name)}`;
  const title = use.kind === "job" ? [use.interactive ? `GPU ${use.interactive} ` : "Job ", el("a", { href: page }, use.name)] : use.name;
  return el(
    "div",
    { class: "card card-body", "data-use": use.name },
    el("div", { class: "devpod-heading" }, el("h3", { class: "h6 mb-1" }, title), el("small", { class: "text-body-secondary" }, gpus(use))),
    el("p", { class: "small mb-2" }, figures(use)),
    use.history.length > 0 && plot(use),
  );
}

export function showGpuUse(everything) {
  const withGpus = everything.filter((use) => use.gpus);
  const more = withGpus.length > SHOWN && el("p", { class: "small mt-2" }, "For the rest: ", code("devpodctl top"));
  document.getElementById("gpu-use-section").hidden = !withGpus.length;
  show("gpu-use", el("div", { class: "gpu-use-cards" }, withGpus.slice(0, SHOWN).map(card)), more);
}
