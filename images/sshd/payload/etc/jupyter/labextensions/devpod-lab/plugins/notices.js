// Shows the pod's warnings and the hub's notices over JupyterLab.

import { PageConfig } from "../lab.js";
import { isSignedOut, requestPod } from "../pod.js";
import { dashboard, element } from "../view.js";

const POLL_MS = 3000;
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

const list = element("div", { id: "devpod-notices" });
const cards = new Map();
const dismissedNow = new Set();
// A laptop's clock may be wrong, so the time left is counted on the pod's.
let podAheadMs = 0;
let commands;

const storageKey = (id) => `devpod-dismissed:${PageConfig.getOption("baseUrl")}:${id}`;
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
    await requestPod("keep", "POST");
    dismiss(notice.id);
  } catch {
    button.textContent = "The pod did not answer. Try again";
  }
}

// The link to the dashboard is for a page without the status plugin's dialog.
function extendHere(event) {
  if (!commands.hasCommand("devpod:extend") || !commands.isEnabled("devpod:extend")) return;
  event.preventDefault();
  commands.execute("devpod:extend");
}

function cardOf(notice) {
  const card = element("div", { role: "alert" }, element("p"));
  if (notice.keep) {
    const onclick = (event) => keep(notice, event.target);
    card.append(element("button", { className: "devpod-main", onclick }, "Keep this pod"));
  } else if (notice.ends_at && dashboard) {
    card.append(element("a", { className: "devpod-main", href: dashboard, target: "_blank", onclick: extendHere }, "Extend…"));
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
    const { now, notices } = await (await requestPod("current")).json();
    [podAheadMs, known] = [now * 1000 - Date.now(), notices];
  } catch {
    // Jupyter may be restarting. What is known goes on counting down, unless it was about an earlier pod.
    if (isSignedOut) known = [SIGNED_OUT];
  }
  setTimeout(poll, POLL_MS, known);
  show(known);
}

export default {
  id: "devpod-lab:notices",
  description: "Shows the pod's warnings and the hub's notices.",
  autoStart: true,
  activate(app) {
    commands = app.commands;
    document.head.append(element("style", {}, STYLE));
    document.body.append(list);
    poll([]);
  },
};
