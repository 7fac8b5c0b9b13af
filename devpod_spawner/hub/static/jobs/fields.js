// Fills the submit form: from a job's request, as text that request.js reads back the same, or from an earlier visit.

import { commandText } from "./parts.js";
import { asTyped } from "../lib/times.js";
import { offerOption } from "../lib/view.js";

const ESCAPES = { "\n": "\\n", "\r": "\\r", "\\": "\\\\", "'": "\\'" };
const eachLine = (write) => (items) => items.map(write).join("\n");
const pairs = (write) => (values) => eachLine(([name, value]) => `${name}=${write(value)}`)(Object.entries(values));
const listed = (items) => items.join(", ");

// A shell's $'…' keeps on one line what would otherwise be cut or trimmed.
const quoted = (value) => (/^\s|\s$|^\$?['"]|[\r\n]/.test(value) ? `$'${value.replace(/[\r\n\\']/g, (each) => ESCAPES[each])}'` : value);
export const variablesText = pairs(quoted);

export function valuesText(values) {
  const first = Number(values[0]);
  const isRange = values.length > 3 && /^\d+$/.test(values[0]) && values.every((value, index) => value === String(first + index));
  if (isRange) return `${first}-${values.at(-1)}`;
  const isBare = (value) => /^[\w.+/-]+$/.test(value) && !/^[\d.]+(-|\.\.)\d+$/.test(value);
  const one = (value) => (isBare(value) ? value : value.includes('"') ? `'${value}'` : `"${value}"`);
  return values.map(one).join(",").replace(/[\r\n]/g, " ");
}
export const sweepText = pairs(valuesText);

const source = ({ name, url, claim, ...options }) => `${name}=${url ?? `claim:${claim}`} ${pairs(String)(options).replaceAll("\n", " ")}`.trim();
export const dataText = eachLine(source);

const WRITERS = {
  command: commandText,
  at: (time) => asTyped(new Date(time)),
  requeue: (wanted) => !wanted,
  after: listed,
  after_any: listed,
  notify: listed,
  env: variablesText,
  sweep: sweepText,
  node_selector: pairs(String),
  profile_options: pairs(String),
  data: dataText,
  tolerations: eachLine(({ key, operator, value, effect }) => `${key}${operator === "Exists" ? "" : `=${value ?? ""}`}${effect ? `:${effect}` : ""}`),
};

export function valuesOf(form) {
  const named = [...form.elements].filter(({ name }) => name);
  return Object.fromEntries(named.map(({ name, type, value, checked }) => [name, type === "checkbox" ? checked : value]));
}

// A value that a list no longer offers is added to it, so that the hub says why, and no other is sent in silence.
export function setValues(form, values) {
  for (const [name, value] of Object.entries(values)) {
    const field = form.elements.namedItem(name);
    if (!field) continue;
    if (field.options && ![...field.options].some((option) => option.value === value)) offerOption(field, value);
    if (value) field.closest("details")?.setAttribute("open", "");
    field[field.type === "checkbox" ? "checked" : "value"] = value;
    if (field.rows) field.rows = Math.min(12, Math.max(2, value.split("\n").length));
  }
}

// The last of several types goes into the second list.
function gpuFields(text) {
  const choices = text.toLowerCase().replaceAll(" ", "").split(",");
  const count = choices.at(-1).split(":")[1] ?? 1;
  const whole = choices.filter((each) => each !== "cpu").map((each) => (each.includes(":") ? each : `${each}:${count}`));
  return { other_gpu: whole.length > 1 ? whole.pop() : "", gpu: whole.join(",") };
}

export function setRequest(form, { gpu, image, python_env, ...request }) {
  if (gpu) Object.assign(request, gpuFields(gpu));
  const isListed = [...form.elements.image.options].some(({ value }) => value === image);
  if (image) request[isListed ? "image" : "other_image"] = image;
  const written = Object.entries(request).map(([name, value]) => [name, WRITERS[name]?.(value) ?? value]);
  setValues(form, { ...Object.fromEntries(written), python_env: python_env?.file ?? "", python_folder: python_env?.folder ?? "" });
  for (const field of form.elements) if (field.name in request) field.parentElement.hidden = false;
}
