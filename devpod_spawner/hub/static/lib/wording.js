// The hub's messages as a page shows them. The hub writes for every client, and knows neither the zone nor the form.

const HUB_TIME = /'?\b(2\d{3}-\d\d-\d\d)[ T](\d\d:\d\d(?::\d\d)?)(?:\.\d+)?(?: UTC\b|Z\b| ?([+-]\d\d:\d\d))'?/g;
// What to type at a terminal stands in parentheses, after the same advice in words.
const FOR_A_TERMINAL = / \(`?(?:--|devpodctl )[^)]*\)/g;
const NEAR_DAYS = { "-1": "yesterday", 0: "today", 1: "tomorrow" };

const midnight = (date) => new Date(date).setHours(0, 0, 0, 0);
const dateOf = ([, day, clock, offset]) => new Date(`${day}T${clock}${offset ?? "Z"}`);

function dayOf(date) {
  const near = NEAR_DAYS[Math.round((midnight(date) - midnight(Date.now())) / 86_400_000)];
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return near ?? date.toLocaleDateString(undefined, { weekday: "short", day: "numeric", month: "short", year });
}

// Such as "today at 17:40", in the browser's zone.
export const dayAndClock = (date) => `${dayOf(date)} at ${date.toLocaleTimeString(undefined, { timeStyle: "short" })}`;

export const timesIn = (message) => [...message.matchAll(HUB_TIME)].map(dateOf);

export function forPages(message) {
  const local = (...match) => (Number.isNaN(dateOf(match).getTime()) ? match[0] : dayAndClock(dateOf(match)));
  return message?.replace(HUB_TIME, local).replace(FOR_A_TERMINAL, "");
}

// A refusal's message, with the label of the form's field in place of the API's name for it.
export function withLabel({ message, field }, form) {
  const label = form.elements.namedItem(field)?.labels?.[0]?.textContent;
  return label && message.startsWith(`'${field}'`) ? `“${label}”${message.slice(field.length + 2)}` : message;
}
