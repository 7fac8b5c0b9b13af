// Requests to devpod_jupyter. They work after the pod has been started again, and all but `act` with the hub down.

import { PageConfig } from "./lab.js";

const TIMEOUT_MS = 10000;
const SIGN_IN_MS = 60000;

const prefix = `${PageConfig.getBaseUrl()}devpod-notices/`;
let key = PageConfig.getOption("devpodKey");
let signedInAt = 0;
let renewal = null;

// Whether the pod is a new one that this page could not sign in to.
export let isSignedOut = false;

// It gets "status" with each status that is read, and "new-pod" once this page has signed in to the pod's successor.
export const podEvents = new EventTarget();

function send(path, method, headers) {
  // While no pod runs, the hub answers with a redirect.
  return fetch(prefix + path, { method, headers, redirect: "error", signal: AbortSignal.timeout(TIMEOUT_MS) });
}

// It authenticates as JupyterLab does when it saves a file.
function credentials() {
  const xsrf = document.cookie.match(/\b_xsrf=([^;]*)/)?.[1] ?? "";
  const token = PageConfig.getToken();
  return { "X-XSRFToken": xsrf, ...(token && { Authorization: `token ${token}` }) };
}

const requestKey = () => send("key", "POST", credentials());

// The hub ends a pod's sign-ins with it. JupyterLab needs the new one too, in order to save.
async function signIn() {
  signedInAt = Date.now();
  const frame = Object.assign(document.createElement("iframe"), { hidden: true, src: `${prefix}sign-in` });
  await new Promise((done) => {
    frame.onload = done;
    setTimeout(done, TIMEOUT_MS);
    document.body.append(frame);
  });
  frame.remove();
}

// Each pod has a key of its own.
async function renewKey() {
  let response = await requestKey();
  if (response.status === 403 && Date.now() - signedInAt > SIGN_IN_MS) {
    await signIn();
    response = await requestKey();
  }
  isSignedOut = response.status === 403;
  if (!response.ok) return;
  [{ key }, signedInAt] = [await response.json(), 0];
  podEvents.dispatchEvent(new Event("new-pod"));
}

// Returns a successful response, or throws.
export async function requestPod(path, method = "GET") {
  let response = await send(path, method, { "X-Devpod-Key": key });
  if (response.status === 403) {
    renewal ??= renewKey().finally(() => (renewal = null));
    await renewal;
    response = await send(path, method, { "X-Devpod-Key": key });
  }
  if (!response.ok) throw new Error(`The pod answered ${response.status}.`);
  return response;
}

// Asks devpod_jupyter/actions.py for something. Returns its answer, or throws an error whose message is for the user.
export async function act(method, path, body) {
  const options = { method, headers: credentials(), body: body && JSON.stringify(body), redirect: "error" };
  const response = await fetch(`${PageConfig.getBaseUrl()}devpod-actions/${path}`, options).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (response?.ok && answer) return answer;
  if (response?.status === 403) throw new Error("This page is no longer signed in. Reload it, and try again.");
  throw new Error(answer?.message || "The pod did not answer. See on the dashboard whether it was done, and try again.");
}
