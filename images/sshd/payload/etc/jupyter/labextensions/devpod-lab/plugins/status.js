// The status item: the pod's GPUs, their use and the time left, with a menu of what can be done about them.
// Notebook 7 has no status bar, and gets the commands in its palette and its Run menu.

import * as actions from "../actions.js";
import { openDialog } from "../dialog.js";
import { labPackage, listOf } from "../lab.js";
import { podEvents, requestPod } from "../pod.js";
import { details, summary } from "../summary.js";
import { dashboard, element } from "../view.js";

const [{ ICommandPalette }, { IDocumentManager }, { IMainMenu }, { IStatusBar }, { Menu, Widget }] = await Promise.all(
  ["@jupyterlab/apputils", "@jupyterlab/docmanager", "@jupyterlab/mainmenu", "@jupyterlab/statusbar", "@lumino/widgets"].map(labPackage),
);

const POLL_MS = 3000;
const SILENT_POLLS = 3;
const RUNNABLE = /\.(ipynb|py|sh)$/;
const COMMANDS = ["devpod:extend", "devpod:resize", "devpod:run-as-job", "devpod:dashboard"];

let status = null;
let missedPolls = 0;

// What ends, and so can be extended.
function leases(notebookOf) {
  const ofKernels = status.kernels.map((each) => ({ ...each, path: `jobs/${each.job}`, title: `The lease of ${notebookOf(each.id) ?? "a kernel"}` }));
  return [{ ...status, path: "pod", title: "This pod's lease" }, ...ofKernels].filter((each) => each.ends_at);
}

function addCommands(app, documents, notebookOf, refresh) {
  const current = () => app.shell.currentWidget && documents.contextForWidget(app.shell.currentWidget);
  const runnable = () => (RUNNABLE.test(current()?.path) ? current() : null);
  const add = (id, label, execute, isEnabled = () => true) =>
    app.commands.addCommand(id, { label, execute, isEnabled: () => Boolean(status && isEnabled()) });
  const ask = (title, begin) => openDialog(title, begin, refresh);

  add("devpod:extend", "Extend the Lease…", () => ask("Extend the lease", () => actions.extend(leases(notebookOf))), () => leases(notebookOf).length);
  add("devpod:resize", "Resize the Pod…", () => ask(`Resize pod ${status.name}`, () => actions.resize(status)));
  add("devpod:dashboard", "Open the Dashboard", () => void window.open(dashboard, "_blank", "noopener"));
  add(
    "devpod:run-as-job",
    () => `Run ${runnable()?.path.split("/").pop() ?? "a Notebook or Script"} as a Job…`,
    async () => {
      const context = runnable();
      // Before our dialog opens, which would block JupyterLab's question about a file that has changed on disk.
      if (!context.model.readOnly) await context.save();
      const spec = app.serviceManager.kernelspecs.specs?.kernelspecs[context.sessionContext.session?.kernel?.name];
      const file = { path: context.localPath, gpu: spec?.metadata?.devpod?.gpu };
      ask(`Run ${file.path.split("/").pop()} as a job`, () => actions.runAsJob(status, file));
    },
    runnable,
  );
  app.commands.addCommand("devpod:detail", { label: ({ text }) => text, isEnabled: () => false, execute() {} });
  return current;
}

function openMenu(commands, button, lines) {
  const menu = new Menu({ commands });
  menu.addClass("devpod-menu");
  menu.addClass("jp-ThemedContainer");
  for (const text of lines) menu.addItem({ command: "devpod:detail", args: { text } });
  menu.addItem({ type: "separator" });
  for (const command of COMMANDS) menu.addItem({ command });
  menu.aboutToClose.connect(() => setTimeout(() => menu.dispose()));
  const { left, top } = button.getBoundingClientRect();
  menu.open(left, top); // it has no room below, so it opens upwards
}

export default {
  id: "devpod-lab:status",
  description: "Shows the pod's GPUs and time left, and offers to extend, resize and run as a job.",
  autoStart: true,
  requires: [IDocumentManager],
  optional: [IStatusBar, ICommandPalette, IMainMenu],
  activate(app, documents, statusBar, palette, mainMenu) {
    const notebookOf = (id) => listOf(app.serviceManager.sessions.running()).find((each) => each.kernel?.id === id)?.name;
    const lines = () => details(status, status.now, notebookOf);
    const button = element("button", { ariaHasPopup: "menu", hidden: true, onclick: () => openMenu(app.commands, button, lines()) });
    const current = addCommands(app, documents, notebookOf, refresh);

    function draw() {
      if (!status) return;
      const silent = { text: actions.isResizing(status) ? "Resizing…" : "The pod does not answer", tone: "attention" };
      const { text, tone } = missedPolls >= SILENT_POLLS ? silent : summary(status, status.now, current()?.sessionContext.session?.kernel?.id);
      if (button.textContent !== text) button.textContent = text;
      Object.assign(button, { hidden: false, title: lines().join("\n") }).dataset.tone = tone;
    }

    async function refresh() {
      if (document.hidden) return;
      try {
        [status, missedPolls] = [await (await requestPod("status")).json(), 0];
        podEvents.dispatchEvent(new CustomEvent("status", { detail: status }));
      } catch {
        missedPolls += 1;
      }
      draw();
    }

    const poll = () => refresh().finally(() => setTimeout(poll, POLL_MS));
    poll();
    document.addEventListener("visibilitychange", refresh);
    app.shell.currentChanged?.connect(draw);
    document.head.append(element("link", { rel: "stylesheet", href: new URL("../status.css", import.meta.url) }));
    const item = new Widget({ node: element("div", { className: "devpod-status" }, button) });
    statusBar?.registerStatusItem("devpod-lab:status", { item, align: "left", rank: 0.5 });
    for (const command of COMMANDS) palette?.addItem({ command, category: "Dev Pod" });
    mainMenu?.runMenu.addGroup([{ command: "devpod:run-as-job" }], 100);
  },
};
