// Reads the submit form as the request that the API takes. The hub reads the command and the sweep, and checks all values.

import { withOffset } from "../lib/times.js";

const lines = (text) => text.split("\n").filter((line) => line.trim());

function pair(line) {
  const match = /^\s*([^=\s]+)\s*=(.*)$/s.exec(line);
  if (!match) throw new Error("Write each line as NAME=VALUE.");
  return [match[1], match[2]];
}

function pairs(text, read = (value) => value) {
  const entries = lines(text).map(pair);
  const twice = entries.find(([name], index) => entries.findIndex(([other]) => other === name) < index);
  if (twice) throw new Error(`${twice[0]} is given twice. Keep one.`);
  return Object.fromEntries(entries.map(([name, value]) => [name, read(value)]));
}

// As in a shell or a .env file, spaces and a pair of quotes around a value are not part of it.
function unquoted(value) {
  const escaped = /^\$'(.*)'$/s.exec(value.trim());
  if (escaped) return escaped[1].replace(/\\([nrt\\'])/g, (_, letter) => ({ n: "\n", r: "\r", t: "\t" })[letter] ?? letter);
  return value.trim().replace(/^"([^"]*)"$|^'([^']*)'$/s, "$1$2");
}

// Commas part them, since a job's name may hold spaces.
const jobs = (text) => text.split(",").map((each) => each.trim()).filter(Boolean);

function toleration(line) {
  const match = /^([^=:\s]+)(?:=([^:\s]*))?(?::(\w+))?$/.exec(line.trim());
  if (!match) throw new Error("Write each line as KEY, KEY=VALUE or KEY=VALUE:EFFECT.");
  const [, key, value, effect] = match;
  return { key, operator: value === undefined ? "Exists" : "Equal", value, effect };
}

function dataSource(line) {
  const [[name, place], ...options] = line.trim().split(/\s+/).map(pair);
  const source = place.startsWith("claim:") ? { claim: place.slice("claim:".length) } : { url: place };
  return { ...Object.fromEntries(options), name, ...source };
}

const READERS = {
  command: (text) => text,
  at: withOffset,
  after: jobs,
  after_any: jobs,
  batch_script: (text) => text,
  requeue: () => false, // its box says "Do not requeue"
  env: (text) => pairs(text, unquoted),
  sweep: pairs,
  node_selector: (text) => pairs(text, (value) => value.trim()),
  profile_options: (text) => pairs(text, (value) => value.trim()),
  tolerations: (text) => lines(text).map(toleration),
  data: (text) => lines(text).map(dataSource),
};

// Each field is named like the request's own. An empty one is left out, so the hub's default applies.
export function readRequest(form) {
  const request = {};
  for (const { name, type, value, checked } of form.elements) {
    if (!name || !value.trim() || (type === "checkbox" && !checked)) continue;
    try {
      request[name] = READERS[name]?.(value) ?? (type === "number" ? Number(value) : type === "checkbox" || value.trim());
    } catch (error) {
      throw Object.assign(error, { field: name });
    }
  }
  if (request.requeues && request.requeue === false) {
    throw Object.assign(new Error("A job cannot be requeued and not be. Choose one."), { field: "requeues" });
  }
  const { other_gpu: gpu, other_image: image, python_env: file, python_folder: folder, ...rest } = request;
  if (gpu) rest.gpu = [rest.gpu, gpu].filter(Boolean).join(",");
  return { ...rest, ...(image && { image }), ...((file || folder) && { python_env: { file, folder } }) };
}
