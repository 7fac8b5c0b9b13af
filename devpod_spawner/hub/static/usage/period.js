// The period that the usage page shows. It is kept in the address, so a reload or a link keeps it.

import { zone } from "../lib/times.js";

const form = document.getElementById("period");
const { period, from, to } = form.elements;

const midnight = (year, month, day) => new Date(year, month, day);
const dayOf = (date) => new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);

function monday(weeksAgo) {
  const today = new Date();
  const back = ((today.getUTCDay() + 6) % 7) + 7 * weeksAgo;
  return new Date(Date.UTC(today.getUTCFullYear(), today.getUTCMonth(), today.getUTCDate() - back));
}

const firstOfMonth = (monthsAgo) => midnight(new Date().getFullYear(), new Date().getMonth() - monthsAgo, 1);

function startOf(field, daysLater = 0) {
  const [year, month, day] = field.value.split("-").map(Number);
  return midnight(year, month - 1, day + daysLater);
}

// Weeks are those of the budgets, and months and days are the reader's. An end that is left out is the hub's now.
const BOUNDS = {
  "this-week": () => ({}),
  "last-week": () => ({ since: monday(1), until: monday(0) }),
  "this-month": () => ({ since: firstOfMonth(0) }),
  "last-month": () => ({ since: firstOfMonth(1), until: firstOfMonth(0) }),
  days: () => ({ since: startOf(from), until: startOf(to, 1) }),
};

// The period as a query, or null while the chosen days make no period.
export function chosenPeriod() {
  if (period.value === "days" && !(form.checkValidity() && from.value <= to.value)) return null;
  return Object.fromEntries(Object.entries(BOUNDS[period.value]()).map(([name, time]) => [name, time.toISOString()]));
}

export function describePeriod({ since, until }) {
  const [start, end] = [since, until].map((time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }));
  const weeks = period.value.endsWith("week") ? " A week starts on Monday at 00:00 UTC, as budgets do." : "";
  return `From ${start} to ${end}. Times are in ${zone}.${weeks}`;
}

const showDays = () => (from.hidden = to.hidden = period.value !== "days");

export function whenPeriodChanges(react) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("change", () => {
    showDays();
    const days = period.value === "days" ? { from: from.value, to: to.value } : {};
    history.replaceState(null, "", `?${new URLSearchParams({ period: period.value, ...days })}`);
    react();
  });
}

const given = new URLSearchParams(location.search);
if (Object.hasOwn(BOUNDS, given.get("period"))) period.value = given.get("period");
from.value = given.get("from") ?? dayOf(firstOfMonth(0));
to.value = given.get("to") ?? dayOf(new Date());
showDays();
