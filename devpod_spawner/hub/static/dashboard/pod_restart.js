// Starting a stopped dev pod again as it was, with what that means in words.

import { api } from "../lib/api.js";
import { moment } from "../lib/times.js";
import { action, el, gpus } from "../lib/view.js";

// Returns the button and its terms, or null where there is nothing to repeat: a failed start, or a booking whose time has passed.
export function restartOffer(pod, done) {
  const asked = pod.request;
  if (pod.state !== "stopped" || !pod.reason || !asked || new Date(asked.at) <= Date.now()) return null;
  const choices = (asked.gpu ?? "cpu").split(",").map((each) => each.split(":"));
  const count = choices.at(-1)[1] ?? 1;
  const gpu_choices = choices[0][0] === "cpu" ? [] : choices.map(([type, own]) => `${type}:${own ?? count}`);
  const forThisStart = [
    asked.persist === false ? "an empty scratch workspace" : asked.disk && `disk ${asked.disk}`,
    asked.duration && `for ${asked.duration}`,
    asked.priority && `priority ${asked.priority}`,
    asked.profiling && "profiling",
    asked.at && el("span", {}, "from ", moment(asked.at)),
  ].filter(Boolean);
  const size = gpus({ gpu_choices, nodes: asked.nodes });
  const terms = [size, asked.cpu && `${asked.cpu} CPU`, asked.memory, asked.profile, asked.image, ...forThisStart].filter(Boolean).flatMap((term) => [" · ", term]);
  const start = () => api("pods", "POST", { name: pod.name, again: true }).then(done);
  return {
    button: action(asked.at ? "Book again" : "Restart", pod.name, () => true, start, "btn-jupyter"),
    terms: el("span", { class: "small text-body-secondary text-break" }, "As last time: ", terms.slice(1)),
    differs: forThisStart.length > 0 || asked.nodes > 1 || Boolean(asked.cpu || asked.memory),
  };
}
