// What the viewer has chosen: filters, order and pages. It is kept in the address, so a reload or a link keeps it.

import { offerOption } from "../lib/view.js";

const DEFAULTS = {
  gpu_type: "",
  node_search: "",
  hours: "24",
  search: "",
  kind: "",
  activity: "",
  sort: "gpus",
  descending: "true",
  audit_user: "",
  disk_search: "",
  disk_page: "1",
  work_page: "1",
  node_page: "1",
  queue_page: "1",
};
const SORTS = ["owner", "name", "gpus", "use", "idle", "left", "started"];
const PAGES_RESET_BY = {
  gpu_type: ["work_page", "node_page", "queue_page"],
  node_search: ["node_page"],
  disk_search: ["disk_page"],
  ...Object.fromEntries(["search", "kind", "activity", "sort"].map((name) => [name, ["work_page"]])),
};
const TYPING_PAUSE_MS = 200;

const fields = Object.fromEntries([...document.querySelectorAll("[data-choice]")].map((field) => [field.name, field]));
const changes = new EventTarget();

export const chosen = { ...DEFAULTS };
export const onChoice = (listener) => changes.addEventListener("change", listener);

export function choose(values) {
  for (const name of Object.keys(values)) for (const page of PAGES_RESET_BY[name] ?? []) chosen[page] = "1";
  for (const [name, value] of Object.entries(values)) {
    chosen[name] = String(value);
    if (fields[name] && fields[name].value.trim() !== chosen[name]) fields[name].value = value;
  }
  const unusual = new URLSearchParams(Object.entries(chosen).filter(([name, value]) => value !== DEFAULTS[name]));
  history.replaceState(null, "", unusual.size ? `?${unusual}` : location.pathname);
  changes.dispatchEvent(new Event("change"));
}

export const offerGpuType = (name, title) => offerOption(fields.gpu_type, name, title);

export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value !== ""));

// The query for the chosen page of a list, and what its pager needs.
export function paging(name, perPage) {
  const turnTo = (page) => choose({ [name]: page });
  return {
    query: () => ({ offset: (chosen[name] - 1) * perPage, limit: perPage }),
    of(total) {
      const last = Math.max(1, Math.ceil(total / perPage));
      if (chosen[name] > last) turnTo(last);
      return { total, page: Number(chosen[name]), perPage, turnTo };
    },
  };
}

function isOffered(name, value) {
  if (name === "sort") return SORTS.includes(value);
  if (name === "descending") return value === "false";
  if (name.endsWith("_page")) return /^[1-9]\d{0,5}$/.test(value);
  const field = fields[name];
  if (name === "gpu_type" && /^[\w.-]{1,63}$/.test(value)) offerGpuType(value);
  return field?.options ? [...field.options].some((option) => option.value === value) : value.length <= field?.maxLength;
}

for (const [name, value] of new URLSearchParams(location.search)) {
  if (Object.hasOwn(DEFAULTS, name) && isOffered(name, value)) chosen[name] = value;
}
for (const [name, field] of Object.entries(fields)) {
  let timer;
  field.value = chosen[name];
  field.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => choose({ [name]: field.value.trim() }), field.options ? 0 : TYPING_PAUSE_MS);
  });
}
