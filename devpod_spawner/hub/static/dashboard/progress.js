// Adds Cancel and a way to try again to the hub's progress page, and polls the pod: the page's own event stream misses a start that fails at once.

import { api, hubUrl, keepCurrent, say } from "../lib/api.js";
import { forPages } from "../lib/wording.js";

const byId = (id) => document.getElementById(id);
const { user, server } = byId("devpod-progress").dataset;
const path = `pods/${encodeURIComponent(server || "default")}`;
// The hub also calls joining the queue a failure, so the stylesheet hides its message until the pod is known to have failed.
const revealFailure = () => byId("devpod-progress").classList.remove("devpod-unsure");
byId("progress-bar")?.setAttribute("aria-label", "How far the start has come");

// An admin may be watching someone else's start, and our API is about the caller's own pods.
if ((await api("me").catch(() => null))?.name === user) {
  byId("devpod-progress").hidden = false;
  byId("stop-server-btn")?.remove(); // JupyterHub 6 has one, which stops the main server whatever is starting
  byId("devpod-again").href = `${hubUrl}spawn/${[user, server].filter(Boolean).map(encodeURIComponent).join("/")}`;
  byId("devpod-cancel").onclick = () =>
    api(path, "DELETE").then(
      () => location.assign(`${hubUrl}devpod/`),
      (error) => say("stale", error.message),
    );

  keepCurrent(async () => {
    const pod = await api(path).catch((error) => {
      revealFailure();
      throw error;
    });
    if (pod.state === "stopped") location.assign(`${hubUrl}devpod/`);
    // The hub answers the same address with the page of a waiting pod. One behind a scheduling gate stays on this one.
    if (pod.state === "queued" && pod.reason !== "gated") location.reload();
    if (pod.state === "failed") {
      byId("progress-message").textContent = forPages(pod.message);
      revealFailure();
    }
    for (const id of ["devpod-waiting", "devpod-cancel"]) byId(id).hidden = pod.state === "failed";
    for (const id of ["devpod-failed", "devpod-again"]) byId(id).hidden = pod.state !== "failed";
  }, 1);
} else {
  revealFailure();
}
