// The list of jobs. Its filters are kept in the address, so a reload or a link keeps them.

import { api, keepCurrent } from "../lib/api.js";
import { jobTable } from "./parts.js";
import { readLimits } from "../lib/limits.js";
import { offerOption, show } from "../lib/view.js";

const PAGE = 100;
const MOST = 10000;
const filters = document.getElementById("filters");
const chosen = () => new URLSearchParams([...new FormData(filters)].filter(([, value]) => value));
let limit = PAGE;
const offerGpuType = ({ name, title }) => offerOption(filters.elements.gpu_type, name, title);

const given = new URLSearchParams(location.search);
if (given.get("gpu_type")) offerGpuType({ name: given.get("gpu_type") });
for (const field of filters.elements) field.value = given.get(field.name) ?? "";
// Without the cluster there are no types to offer, and the list still works.
api("gpus").then((types) => types.forEach(offerGpuType), () => {});

const refresh = keepCurrent(async () => {
  const query = () => `${chosen()}&limit=${limit}`;
  const asked = query();
  const [jobs] = await Promise.all([api(`jobs?${asked}`), readLimits()]);
  if (asked !== query()) return;
  show("jobs", jobTable(jobs, refresh, chosen().size ? "No job matches." : "You have no jobs yet."));
  document.getElementById("more").hidden = jobs.length < limit || limit === MOST;
});

filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("input", () => {
  history.replaceState(null, "", chosen().size ? `?${chosen()}` : location.pathname);
  limit = PAGE;
  refresh();
});
document.getElementById("more").addEventListener("click", () => {
  limit = Math.min(2 * limit, MOST);
  refresh();
});
