// JupyterHub's own Home and Admin pages stop and delete servers. This asks first, with what will be lost.

import { api } from "../lib/api.js";
import { stopQuestion } from "./pod_losses.js";

const UNKNOWN = "Its programs end. A scratch workspace, a booking or a place in the queue is lost.";
const ADMINS = {
  ".stop-button": `Go on with this server? ${UNKNOWN}`,
  ".stop-all": "Stop every server? Their programs end, and every scratch workspace is lost.",
};

// The question for a button on the Home page, or null where nothing is lost: JupyterHub itself asks before it deletes a server.
async function questionAtHome(button) {
  const row = button.closest("[data-server-name]");
  const name = row?.dataset.serverName ?? "default";
  const pod = await api(`pods/${encodeURIComponent(name)}`).catch(() => null);
  if (!pod) return `Stop ${name}? ${UNKNOWN}`;
  return ["stopped", "failed"].includes(pod.state) ? null : stopQuestion(pod);
}

let agreed = null;

// Holds a click back from JupyterHub's handlers, in the capture phase, and repeats it once the user agrees.
async function askFirst(event) {
  const button = event.target.closest(["#stop", ".stop-server", ".delete-server", ...Object.keys(ADMINS)].join());
  if (!button || button === agreed) return;
  event.preventDefault();
  event.stopPropagation();
  const question = Object.entries(ADMINS).find(([which]) => button.matches(which))?.[1] ?? (await questionAtHome(button));
  if (question && !confirm(question)) return;
  // A button ignores click() while its own click is still being handled.
  setTimeout(() => {
    agreed = button;
    button.click();
    agreed = null;
  });
}

document.addEventListener("click", askFirst, { capture: true });
