// Calls to the user's files pod. The hub gives only a ticket, and the bytes pass it by.

import { api } from "../lib/api.js";
import { el } from "../lib/view.js";

// The proxy leaves a connection open when the pod behind it goes.
const SILENCE_MS = 60_000;

async function pass(onWait) {
  for (;;) {
    try {
      return await api("files", "POST", {});
    } catch (error) {
      if (error.reason !== "pod_starting") throw error;
      onWait(error.message);
    }
  }
}

async function send({ url, ticket }, path, method = "GET") {
  const signal = method === "GET" ? AbortSignal.timeout(SILENCE_MS) : null;
  const response = await fetch(`${url}-/outputs/${path}`, { method, signal, headers: { "X-Devpod-Ticket": ticket } }).catch(() => null);
  if (!response || response.status > 500) throw new Error("The pod that serves your files does not answer. Try again.");
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const callFilesPod = async (path, onWait, method) => send(await pass(onWait), path, method);

// Has the browser save a file or a folder, straight to its disk. The ticket goes in a form, to stay out of logs.
export async function download(outputId, { path, kind }, onWait) {
  const given = await pass(onWait);
  const query = new URLSearchParams({ path });
  // Asked first, since a refusal of the form could not be read.
  await send(given, kind === "file" ? `${outputId}/download?${query}&limit=0` : `${outputId}/folder?${query}&match=/`);
  const target = `download-${document.querySelectorAll("iframe").length}`;
  const ticket = el("input", { name: "ticket", type: "hidden", value: given.ticket });
  const form = el("form", { method: "post", action: `${given.url}-/outputs/${outputId}/download?${query}`, target }, ticket);
  document.body.append(el("iframe", { name: target, sandbox: "allow-downloads", hidden: "" }), form);
  form.submit();
  form.remove();
}
