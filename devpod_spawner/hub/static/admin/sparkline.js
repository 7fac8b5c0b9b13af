// GPU use over the last hours, small enough for a table's row.

import { meanAndPeak, outline, svg } from "../lib/plot.js";

const [WIDTH, HEIGHT] = [96, 24];

export function sparkline(history) {
  const summary = meanAndPeak(history);
  if (!summary) return null;
  const { line, area } = outline(history, WIDTH, HEIGHT);
  return svg(
    "svg",
    { class: "admin-sparkline", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" },
    svg("title", {}, `GPU use: ${summary}`),
    svg("path", { class: "admin-area", d: area }),
    svg("path", { class: "admin-line", d: line }),
  );
}
