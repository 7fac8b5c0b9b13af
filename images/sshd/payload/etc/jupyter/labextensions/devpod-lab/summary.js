// The pod's status in words: one line for the status bar, and longer ones for its menu.

import { isResizing } from "./actions.js";
import { clock, duration, gibibytes } from "./view.js";

const SOON_SECONDS = 15 * 60;
const KERNEL_STATES = ["waiting", "holding", "released"];

const joined = (...parts) => parts.filter(Boolean).join(" · ");
const percent = (each) => each.gpu_percent !== null && `${Math.round(each.gpu_percent)}%`;
const timeLeft = (each, now) => each.ends_at && (each.ends_at > now ? `${duration(each.ends_at - now)} left` : "time is up");
const gpusOf = (pod) => `${pod.nodes > 1 ? `${pod.nodes} nodes of ` : ""}${pod.gpus} × ${pod.gpu_title}`;

function kernelLine(kernel, now) {
  if (kernel.state === "holding") return joined(kernel.title, percent(kernel), timeLeft(kernel, now));
  if (kernel.state === "waiting") return `Waiting for ${kernel.title}`;
  return kernel.message ? "GPU released" : "No GPU until a cell runs";
}

// The open notebook's kernel, or else the one that most needs a look.
function shownKernel(kernels, currentId) {
  const ranked = [...kernels].sort((a, b) => KERNEL_STATES.indexOf(a.state) - KERNEL_STATES.indexOf(b.state));
  return kernels.find((kernel) => kernel.id === currentId) ?? ranked[0];
}

// `tone` is "gpu" while GPUs are held, "attention" for a wait or an end that is near, and otherwise "plain".
export function summary(pod, now, currentKernelId) {
  const kernel = shownKernel(pod.kernels, currentKernelId);
  const own = pod.gpus ? joined(gpusOf(pod), percent(pod)) : !kernel && "No GPU";
  const more = pod.kernels.filter((each) => each !== kernel && each.state === "holding").length;
  const resize = isResizing(pod) && (["waiting", "blocked"].includes(pod.resize.state) ? "resize waits" : "resizing");
  const text = joined(own, kernel && kernelLine(kernel, now), !kernel && timeLeft(pod, now), more && `${more} more on GPUs`, resize);
  const endsSoon = [pod, ...pod.kernels].some((each) => each.ends_at && each.ends_at - now < SOON_SECONDS);
  const holdsGpus = pod.gpus || more || kernel?.state === "holding";
  return { text, tone: endsSoon || resize || kernel?.state === "waiting" ? "attention" : holdsGpus ? "gpu" : "plain" };
}

export function details(pod, now, notebookOf) {
  const use = (each) => joined(percent(each) && `${percent(each)} busy`, each.gpu_memory_bytes !== null && `${gibibytes(each.gpu_memory_bytes)} in use`);
  const kernelLines = pod.kernels.map((kernel) => {
    const state = kernel.state === "holding" ? joined(kernel.title, use(kernel), timeLeft(kernel, now)) : kernelLine(kernel, now);
    return `${notebookOf(kernel.id) ?? "A kernel"}: ${joined(state, kernel.message)}`;
  });
  return [
    `Pod ${pod.name}: ${pod.gpus ? joined(gpusOf(pod), use(pod)) : "no GPU"}`,
    pod.ends_at ? `Its lease ends ${clock(new Date(pod.ends_at * 1000))}` : "It has no lease",
    ...kernelLines,
    ...(isResizing(pod) ? [pod.resize.message] : []),
  ];
}
