// SVG paths for GPU use over time, always from 0 to 100%. A gap is a time of which nothing is known.

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function unbrokenRuns(history) {
  const runs = [];
  history.forEach((percent, index) => {
    if (percent === null) return;
    if (index === 0 || history[index - 1] === null) runs.push({ first: index, values: [] });
    runs.at(-1).values.push(percent);
  });
  return runs;
}

// The paths of the line and of the area under it.
export function outline(history, width, height) {
  const x = (index) => ((index * width) / history.length).toFixed(1);
  const y = (percent) => (height - 1 - (Math.min(percent, 100) * (height - 2)) / 100).toFixed(1);
  let [line, area] = ["", ""];
  for (const { first, values } of unbrokenRuns(history)) {
    const middles = values.map((percent, index) => `L${x(first + index + 0.5)} ${y(percent)}`).join("");
    const path = `M${x(first)} ${y(values[0])}${middles}H${x(first + values.length)}`;
    line += path;
    area += `${path}V${height}H${x(first)}Z`;
  }
  return { line, area };
}

// Such as "mean 40%, peak 95%", or null if nothing is known.
export function meanAndPeak(history) {
  const known = history.filter((percent) => percent !== null);
  const mean = known.reduce((sum, percent) => sum + percent, 0) / known.length;
  return known.length ? `mean ${Math.round(mean)}%, peak ${Math.round(Math.max(...known))}%` : null;
}
