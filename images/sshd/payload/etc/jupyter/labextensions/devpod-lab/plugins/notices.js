// Shows the pod's warnings and the hub's notices over JupyterLab, and tells the pod when someone types or scrolls.

const POLL_MS = 3000;
const TYPING_MS = 5000;
const TIMEOUT_MS = 10000;
const SIGN_IN_MS = 60000;
const SIGNED_OUT = {
  id: `signed-out-${Date.now()}`,
  message: "The pod was restarted, and this page is no longer signed in to it. Copy any unsaved changes, then reload the page.",
};
const STYLE = `
  #devpod-notices { position: fixed; top: 40px; right: 16px; z-index: 100000; display: grid; gap: 8px;
    width: min(420px, 90vw); max-height: 80vh; overflow-y: auto; }
  #devpod-notices > div { padding: 12px 16px; border: 1px solid var(--jp-border-color1, #bbb);
    border-left: 6px solid var(--jp-warn-color0, #e65100); border-radius: 4px; overflow-wrap: anywhere;
    background: var(--jp-layout-color1, white); color: var(--jp-ui-font-color0, black);
    font: 14px/1.4 var(--jp-ui-font-family, sans-serif); }
  #devpod-notices p { margin: 0 0 10px; }
  #devpod-notices :is(button, a) { display: inline-block; margin-right: 8px; padding: 4px 14px; font: inherit;
    border: 1px solid var(--jp-border-color1, #bbb); border-radius: 3px; background: none; color: inherit;
    cursor: pointer; text-decoration: none; }
  #devpod-notices .devpod-main { background: #1565c0; border-color: #1565c0; color: white; }`;

let key = document.getElementById("devpod-script").dataset.key;
const config = JSON.parse(document.getElementById("jupyter-config-data").textContent);
const dashboard = config.hubPrefix && `${config.hubHost ?? ""}${config.hubPrefix}devpod/`;
const cards = new Map();
const dismissedNow = new Set();
// A laptop's clock may be wrong, so the time left is counted on the pod's.
let podAheadMs = 0;
let typedAt = -Infinity;
let signedInAt = 0;
let isSignedOut = false;
let renewal = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function send(path, method, headers) {
  // While no pod runs, the hub answers with a redirect.
  const options = { method, headers, redirect: "error", signal: AbortSignal.timeout(TIMEOUT_MS) };
  return fetch(new URL(path, import.meta.url), options);
}

// In the way that JupyterLab saves a file.
function askForKey() {
  const xsrf = document.cookie.match(/\b_xsrf=([^;]*)/)?.[1] ?? "";
  return send("key", "POST", { "X-XSRFToken": xsrf, ...(config.token && { Authorization: `token ${config.token}` }) });
}

// The hub ends a pod's sign-ins with it. JupyterLab needs the new one too, in order to save.
async function signIn() {
  signedInAt = Date.now();
  const frame = element("iframe", { hidden: true, src: new URL("sign-in", import.meta.url) });
  await new Promise((done) => {
    frame.onload = done;
    setTimeout(done, TIMEOUT_MS);
    document.body.append(frame);
  });
  frame.remove();
}

// Each pod has a key of its own.
async function renewKey() {
  let response = await askForKey();
  if (response.status === 403 && Date.now() - signedInAt > SIGN_IN_MS) {
    await signIn();
    response = await askForKey();
  }
  isSignedOut = response.status === 403;
  if (response.ok) [{ key }, signedInAt] = [await response.json(), 0];
}

async function ask(path, method = "GET") {
  let response = await send(path, method, { "X-Devpod-Key": key });
  if (response.status === 403) {
    await (renewal ??= renewKey().finally(() => (renewal = null)));
    response = await send(path, method, { "X-Devpod-Key": key });
  }
  if (!response.ok) throw new Error(`The pod answered ${response.status}.`);
  return response;
}

const storageKey = (id) => `devpod-dismissed:${config.baseUrl}:${id}`;
const isDismissed = (id) => dismissedNow.has(id) || localStorage.getItem(storageKey(id));

function remove(id) {
  cards.get(id)?.remove();
  cards.delete(id);
}

function dismiss(id) {
  dismissedNow.add(id);
  remove(id);
  localStorage.setItem(storageKey(id), "yes");
}

function textOf(notice) {
  if (!notice.ends_at) return notice.message;
  const seconds = Math.round(notice.ends_at - (Date.now() + podAheadMs) / 1000);
  if (seconds <= 0) return `This pod's lease has ended, which stops the pod. ${notice.after}`;
  const [count, unit] = seconds < 90 ? [seconds, "second"] : [Math.round(seconds / 60), "minute"];
  const left = new Intl.RelativeTimeFormat("en").format(count, unit);
  const time = new Date(notice.ends_at * 1000).toLocaleTimeString([], { timeStyle: "short" });
  return `This pod's lease ends ${left}, at ${time}. ${notice.before}`;
}

async function keep(notice, button) {
  try {
    await ask("keep", "POST");
    dismiss(notice.id);
  } catch {
    button.textContent = "The pod did not answer. Try again";
  }
}

function cardOf(notice) {
  const card = element("div", { role: "alert" }, element("p"));
  if (notice.keep) {
    const onclick = (event) => keep(notice, event.target);
    card.append(element("button", { className: "devpod-main", onclick }, "Keep this pod"));
  } else if (notice.ends_at && dashboard) {
    card.append(element("a", { className: "devpod-main", href: dashboard, target: "_blank" }, "Extend…"));
  }
  card.append(element("button", { onclick: () => dismiss(notice.id) }, "Dismiss"));
  return card;
}

function show(notices) {
  const wanted = notices.filter((notice) => !isDismissed(notice.id));
  for (const id of cards.keys()) if (!wanted.some((notice) => notice.id === id)) remove(id);
  for (const notice of wanted) {
    if (!cards.has(notice.id)) cards.set(notice.id, list.appendChild(cardOf(notice)));
    const [paragraph, text] = [cards.get(notice.id).firstChild, textOf(notice)];
    if (paragraph.textContent !== text) paragraph.textContent = text;
  }
}

async function poll(known) {
  try {
    const { now, notices } = await (await ask("current")).json();
    [podAheadMs, known] = [now * 1000 - Date.now(), notices];
  } catch {
    // Jupyter may be restarting. What is known goes on counting down, unless it was about an earlier pod.
    if (isSignedOut) known = [SIGNED_OUT];
  }
  setTimeout(poll, POLL_MS, known);
  show(known);
}

function noteTyping(event) {
  if (!event.isTrusted || event.timeStamp - typedAt < TYPING_MS) return;
  typedAt = event.timeStamp;
  ask("edit", "POST").catch(() => {});
}

const list = element("div", { id: "devpod-notices" });
document.head.append(element("style", {}, STYLE));
document.body.append(list);
// Not "scroll", which a cell's growing output sets off too.
for (const kind of ["keydown", "wheel", "touchmove"]) addEventListener(kind, noteTyping, { capture: true, passive: true });
poll([]);
