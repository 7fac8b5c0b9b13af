// The dashboard's shares, given and received, and the dialog that makes one.

import { api } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { timeLeft } from "../lib/leases.js";
import { action, aside, el, link, prose, show, table } from "../lib/view.js";

export const SHARES_PATH = "shares";

const ONE_PORT = "They reach the app on this port, and nothing else in the pod.";
const ALL_OF_IT =
  "They can run code as you: read and change all your disks, read your secrets, and start and stop your pods and jobs.";
const PARTS = new Map([
  ["port", "One port"],
  ["lab", "The whole JupyterLab"],
]);

const what = (share) => (share.port ? `port ${share.port}` : "JupyterLab");

async function askWhom(refresh) {
  const running = (await api("pods")).filter((pod) => pod.state === "running").map((pod) => [pod.name, pod.name]);
  if (!running.length) throw new Error("None of your pods is running. Start one, and then share it.");
  async function submit({ pod, part, port, user, duration }) {
    if (part === "port" && !(/^\d+$/.test(port) && port >= 1 && port <= 65535)) {
      throw Object.assign(new Error("A port is a number from 1 to 65535, such as 7860."), { field: "port" });
    }
    await api(`pods/${encodeURIComponent(pod)}/shares`, "POST", { user: user ?? "", duration, port: part === "port" ? Number(port) : null });
    refresh(); // not awaited: the dialog must close first
  }
  ask({
    title: "Share with a colleague",
    fields: [
      { name: "user", label: "Their name on this hub" },
      { name: "pod", label: "Pod", options: new Map(running), value: running[0][0] },
      { name: "part", label: "What they get", options: PARTS, value: "port", help: ONE_PORT },
      { name: "port", label: "Port", value: "7860", onlyIf: ({ part }) => part.value === "port" },
      { name: "duration", label: "For how long", required: false, help: "Such as 90m or 2d, or empty for the usual time. It ends sooner if the pod stops." },
    ],
    verb: "Share",
    submit,
  });
  const { part } = document.querySelector("dialog[open] form").elements;
  part.addEventListener("change", () => {
    const help = document.getElementById(part.getAttribute("aria-describedby"));
    const isAll = help.classList.toggle("text-danger-emphasis", part.value === "lab");
    help.textContent = isAll ? ALL_OF_IT : ONE_PORT;
  });
}

function row(share, refresh) {
  const who = share.received ? `from ${share.owner}` : `to ${share.user}`;
  const about = `${what(share)} of ${share.pod}, ${who}`;
  const end = () => api(`shares/${share.id}`, "DELETE").then(refresh);
  const copy = async () => navigator.clipboard.writeText(new URL(share.url, location).href);
  const sure = () => !share.received || confirm(`Give up ${about}? Only its owner can share it again.`);
  return [
    prose(who),
    share.pod,
    [what(share), !(share.port || share.received) && aside("They can run code as you. What they start runs until the pod stops.")],
    timeLeft(share.expires_at),
    el(
      "div",
      { class: "d-flex flex-wrap gap-2 justify-content-end" },
      link("Open", share.url, about, share.received ? "btn-jupyter" : undefined),
      !share.received && navigator.clipboard && action("Copy link", about, () => true, copy, "btn-outline-secondary"),
      action(share.received ? "Leave" : "Revoke", about, sure, end),
    ),
  ];
}

export function showShares(shares, refresh) {
  const none = "Show a colleague one port of a pod, such as a Gradio app, or your whole JupyterLab.";
  show("shares", table(["Who", "Pod", "What", "Time", ""], shares.map((share) => row(share, refresh)), none));
  show("share-button", action("Share", "a port or JupyterLab", () => true, () => askWhom(refresh), "btn-outline-secondary"));
}
