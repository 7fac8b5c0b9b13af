// The usage page: one's own hours, quotas and runs, and for admins everyone's.

import { api, apiUrl, keepCurrent } from "../lib/api.js";
import { quotaMeters, readLimits } from "../lib/limits.js";
import { chosenPeriod, describePeriod, whenPeriodChanges } from "./period.js";
import { historyTable, hoursTable, totals } from "./tables.js";
import { aside, el, show } from "../lib/view.js";

const PAGE = 25;
const MOST_RUNS = 10000;
const byId = (id) => document.getElementById(id);
// These three are there only for admins.
const [by, whose, who] = ["by", "whose", "who"].map(byId);

let [rowsShown, runsShown] = [PAGE, PAGE];
let lastSerial = 0;

const address = (path, query) => `${path}?${new URLSearchParams(query)}`;

function offerCsv(id, path, query) {
  byId(id).hidden = !query;
  byId(id).href = apiUrl + address(path, { ...query, format: "csv", _xsrf: window.jhdata.xsrf_token });
}

function showOwn(usage, period) {
  show("span", usage ? describePeriod(usage) : el("span", { class: "text-danger-emphasis" }, "Choose a first day, and a last day that is not before it."));
  show("own", usage && [totals(usage), hoursTable(usage, "type", Infinity, "You held no GPUs in this period.")]);
  offerCsv("own-csv", "usage", period);
}

function showEveryone(usage, query) {
  const billing = query?.by === "group" && usage.rows.length > 0 && aside("Each run is billed to one group, which is fixed when it starts.");
  show("everyone", usage && [totals(usage), hoursTable(usage, query.by, rowsShown, "Nobody held GPUs in this period."), billing]);
  byId("more-rows").hidden = !usage || usage.rows.length <= rowsShown;
  offerCsv("everyone-csv", "admin/usage", query);
}

async function readRuns() {
  const isOwn = whose?.value !== "all";
  const [path, query] = [isOwn ? "history" : "admin/history", !isOwn && who.value.trim() ? { user: who.value.trim() } : {}];
  try {
    return { isOwn, path, query, runs: await api(address(path, { ...query, limit: runsShown })) };
  } catch (error) {
    if (error.field !== "user") throw error;
    return { runs: [], problem: error.message };
  }
}

function showRuns({ isOwn, path, query, runs, problem }) {
  show("history", problem ? el("p", { class: "text-body-secondary" }, problem) : historyTable(runs, { isOwn }));
  byId("more-runs").hidden = runs.length < runsShown || runsShown === MOST_RUNS;
  offerCsv("history-csv", path, query && { ...query, limit: MOST_RUNS });
}

async function showQuotas() {
  const quotas = (await readLimits())?.quotas ?? [];
  byId("quotas-section").hidden = !quotas.length;
  show("quotas", quotaMeters(quotas));
}

const refresh = keepCurrent(async () => {
  const serial = ++lastSerial;
  const period = chosenPeriod();
  const summed = by && period && { ...period, by: by.value };
  showQuotas();
  const [own, everyone, runs] = await Promise.all([
    period && api(address("usage", period)),
    summed && api(address("admin/usage", summed)),
    readRuns(),
  ]);
  // A slow answer to an earlier choice must not replace that to a later one.
  if (serial !== lastSerial) return;
  showOwn(own, period);
  if (by) showEveryone(everyone, summed);
  showRuns(runs);
}, 30);

function on(element, event, change) {
  element?.addEventListener(event, () => {
    change();
    refresh();
  });
}

whenPeriodChanges(refresh);
on(by, "change", () => (rowsShown = PAGE));
on(whose, "change", () => (who.hidden = whose.value === "own"));
on(who, "change", () => (runsShown = PAGE));
on(byId("more-rows"), "click", () => (rowsShown *= 4));
on(byId("more-runs"), "click", () => (runsShown = Math.min(4 * runsShown, MOST_RUNS)));
