// Takes an open tab through the time between two pods, as in a resize.

import { labPackage, listOf, PageConfig } from "../lab.js";
import { podEvents } from "../pod.js";

const { Dialog } = await labPackage("@jupyterlab/apputils");

// A request from before the pod's return can fail well after it. With the hub down they all do, hence the limit.
const LATE_FAILURES_MS = 5 * 60000;

// "Server unavailable or unreachable", which has the server's path in every language.
const saysServerIsDown = (dialog) => dialog.node.textContent.includes(PageConfig.getOption("baseUrl")) || dialog.hasClass("devpod-resizing");

// It would ask whether to restart the server.
function explainResize(dialog) {
  dialog.addClass("devpod-resizing");
  dialog.node.querySelector(".jp-Dialog-body").textContent = "The pod is being resized. This page carries on by itself once it is back.";
  for (const part of dialog.node.querySelectorAll(".jp-Dialog-header, .jp-mod-accept")) part.style.display = "none";
}

// JupyterLab's polls have backed off by now, and until the next a cell would go to a kernel that has ended.
async function replaceKernels({ shell, serviceManager: { kernels, kernelspecs, sessions, terminals } }) {
  const contexts = listOf(shell.widgets("main")).map((widget) => widget.sessionContext);
  const had = [...new Set(contexts)].filter((context) => context?.session?.kernel).map((context) => [context, context.session.kernel.name]);
  await Promise.all([kernelspecs.refreshSpecs(), kernels.refreshRunning(), sessions.refreshRunning(), terminals.isAvailable() && terminals.refreshRunning()]);
  for (const [context, name] of had) {
    // A pod with GPUs has no GPU kernels. The next cell then asks which kernel to use.
    if (!context.session && kernelspecs.specs.kernelspecs[name]) context.changeKernel({ name });
  }
}

export default {
  id: "devpod-lab:new-pod",
  description: "Gives open notebooks new kernels once their pod has been replaced.",
  autoStart: true,
  activate(app) {
    let resize;
    let returnedAt = 0;
    function carryOn() {
      for (const dialog of Dialog.tracker.filter(saysServerIsDown)) dialog.reject();
      setTimeout(replaceKernels, 0, app); // JupyterLab asks the server nothing until that dialog has closed
    }
    podEvents.addEventListener("new-pod", () => {
      returnedAt = Date.now();
      carryOn();
    });
    podEvents.addEventListener("status", ({ detail }) => {
      resize = detail.resize;
      if (Date.now() - returnedAt < LATE_FAILURES_MS && Dialog.tracker.find(saysServerIsDown)) carryOn();
    });
    Dialog.tracker.widgetAdded.connect((_, dialog) => {
      if (["warning", "stopping"].includes(resize?.state) && saysServerIsDown(dialog)) explainResize(dialog);
    });
  },
};
