// In place of the hub's "Server not running": where the pod stands in the queue, or why it stopped.

import { api, hubUrl, keepCurrent } from "../lib/api.js";
import { hubPage, podCard } from "./pod_card.js";
import { show } from "../lib/view.js";

const page = document.getElementById("devpod-pod-page");
const { user, server } = page.dataset;
const name = server || "default";

function heading(pod) {
  if (pod.state === "queued") return pod.queue?.booked_for ? "Your pod is booked" : "Your pod waits for its turn";
  return pod.state === "failed" ? "Your pod did not start" : "Your pod is not running";
}

// Where the user was heading. The hub's progress page goes on to it.
const next = location.pathname.startsWith(`${hubUrl}user/`)
  ? location.pathname + location.search
  : new URLSearchParams(location.search).get("next");
const query = next ? `?${new URLSearchParams({ next })}` : "";
const follow = () => location.assign(hubPage("spawn-pending", user, name) + query);

// An admin may be looking at someone else's pod, and our API is about the caller's own.
if ((await api("me").catch(() => null))?.name === user) {
  history.replaceState(null, "", `${hubUrl}devpod/pods/${encodeURIComponent(name)}${query}`);
  const refresh = keepCurrent(async () => {
    const pod = await api(`pods/${encodeURIComponent(name)}`).catch((error) => {
      if (error.status !== 404) throw error;
    });
    if (!pod) return location.replace(`${hubUrl}devpod/`); // it has been removed
    if (["starting", "running"].includes(pod.state) && pod.stage !== "stopping") return follow();
    document.title = `${heading(pod)} · JupyterHub`;
    show("devpod-heading", heading(pod));
    show("pods", podCard(pod, refresh));
    show("devpod-advice", pod.state === "queued" && "You can close this page: the pod starts by itself, and its lease runs from then.");
    document.getElementById("devpod-plain").hidden = true;
    page.hidden = false;
  });
}
