// Calls to our API with the browser's own session.

import { followAnnouncements } from "./announcements.js";
import { forPages, timesIn } from "./wording.js";

export const hubUrl = window.jhdata.base_url;
export const apiUrl = `${hubUrl}api/devpod/v1/`;

const MOST_TRIES = 4;
const LONGEST_PAUSE_SECONDS = 5;

// Repeats a request that is over the rate limit. That is safe, since the hub did not act on it.
async function fetchWithRetries(url, options) {
  for (let tries = 1; ; tries++) {
    const response = await fetch(url, options);
    const seconds = response.status === 429 && Number(response.headers.get("Retry-After"));
    if (!seconds || seconds > LONGEST_PAUSE_SECONDS || tries === MOST_TRIES) return response;
    await new Promise((resume) => setTimeout(resume, (seconds + Math.random()) * 1000));
  }
}

// Returns a successful response. The error of any other has the `status`, and may have a `reason`, the `field` at fault
// and, for a booking, the `nextSlot`.
export async function request(path, options) {
  const headers = { "Content-Type": "application/json", "X-XSRFToken": window.jhdata.xsrf_token };
  let response;
  try {
    response = await fetchWithRetries(apiUrl + path, { ...options, headers });
  } catch {
    throw new Error("The hub does not answer.");
  }
  if (response.ok) {
    const read = () => api(path.startsWith("admin/") ? "admin/announcements" : "announcements");
    followAnnouncements(response.headers.get("X-Devpod-Announcements"), read);
    return response;
  }
  const answer = await response.json().catch(() => null);
  const signedOut = answer?.reason === "not_signed_in" || /xsrf/i.test(answer?.message);
  const message = signedOut ? "Your session has ended. Reload the page to sign in again." : answer?.message;
  const nextSlot = answer?.reason === "cannot_book" ? timesIn(message).at(-1) : undefined;
  throw Object.assign(new Error(forPages(message) ?? "The hub does not answer."), { status: response.status, reason: answer?.reason, field: answer?.field, nextSlot });
}

export async function api(path, method = "GET", body = undefined) {
  const response = await request(path, { method, body: body && JSON.stringify(body) });
  return response.json().catch(() => null);
}

// Shows text in the box `id`, or hides the box if there is none.
export function say(id, text) {
  const box = document.getElementById(id);
  box.textContent = text ?? "";
  box.hidden = !text;
}

// Runs `update` now and then every few seconds while the page is in view. Returns a way to run it at once.
export function keepCurrent(update, seconds = 2) {
  let timer;
  async function run() {
    clearTimeout(timer);
    try {
      await update();
      say("stale", null);
    } catch (error) {
      say("stale", `${error.message} What you see may be out of date.`);
    }
    clearTimeout(timer);
    if (!document.hidden) timer = setTimeout(run, seconds * 1000);
  }
  document.addEventListener("visibilitychange", () => document.hidden || run());
  run();
  return run;
}
