// Runs in the pod, in VS Code's server or a fork's: it marks what a person does, and shows the pod's notices.
// devpod_spawner/agent/init/editor_extension.py installs it.

const fs = require("node:fs/promises");
// biome-ignore lint/correctness/noUnresolvedImports: the editor provides it
const vscode = require("vscode");

const RUN = "/opt/devpod/run";
const POLL_MS = 3000;
// A view that moves this soon after its text has changed is following the text.
const FOLLOWING_MS = 2000;
// VS Code calls a window active for up to 90 s after its last key or click, and after it has opened.
const STILL_ACTIVE_MS = 180000;
// Started by devpod_jupyter/code_server.py. Its traffic is not in SSH, where another editor's may be.
const IS_BEHIND_JUPYTER = process.env.CODE_SERVER_SESSION_SOCKET === `${RUN}/code-server-session.sock`;
const KEEP = "Keep this pod";

function mark(what) {
  const now = new Date();
  return fs.utimes(`${RUN}/marks/${what}`, now, now).catch(() => {});
}

// It waits while there is none. The server runs on for hours after the laptop has gone.
const hearFromWindow = () => vscode.commands.executeCommand("setContext", "devpod.connected", true);

function watchPerson() {
  const { window, workspace, TextEditorSelectionChangeKind: By } = vscode;
  const note = (isPerson) => isPerson && mark("editor");
  const changedAt = new WeakMap();
  const isStill = (document) => Date.now() - (changedAt.get(document) ?? 0) > FOLLOWING_MS;
  const noteChange = (document) => changedAt.set(document, Date.now());
  // The Output panel is an editor too, and scrolls with its log.
  const isRead = (document) => document.uri.scheme !== "output" && isStill(document);
  let activeSince = window.state.active ? Date.now() : null;
  const noteLongActivity = () => {
    if (!activeSince || Date.now() - activeSince < STILL_ACTIVE_MS) return;
    activeSince = Date.now();
    // A window that has gone stays active, and gives no answer.
    hearFromWindow().then(() => note(true));
  };
  const timer = setInterval(noteLongActivity, POLL_MS);
  return [
    { dispose: () => clearInterval(timer) },
    workspace.onDidChangeTextDocument(({ document }) => noteChange(document)),
    workspace.onDidChangeNotebookDocument(({ notebook }) => noteChange(notebook)),
    window.onDidChangeTextEditorSelection(({ kind, textEditor }) =>
      note(kind === By.Keyboard || kind === By.Mouse || isRead(textEditor.document)),
    ),
    window.onDidChangeTextEditorVisibleRanges(({ textEditor }) => note(isRead(textEditor.document))),
    window.onDidChangeNotebookEditorVisibleRanges(({ notebookEditor }) => note(isStill(notebookEditor.notebook))),
    // The first key or click after a pause, anywhere in the window: a chat, a preview, a search.
    window.onDidChangeWindowState(({ active }) => {
      note(active && !activeSince);
      activeSince = active ? (activeSince ?? Date.now()) : null;
    }),
  ];
}

function textOf(notice) {
  // VS Code would make a link, which can run a command, of [text](address).
  if (!notice.ends_at) return notice.message.replaceAll("](", "] (");
  const minutes = Math.max(1, Math.round((notice.ends_at - Date.now() / 1000) / 60));
  return `This pod's lease ends in ${minutes} min. ${notice.before}`;
}

async function announce(notice) {
  // Only an error with a button stays on the screen until it is answered.
  if (!notice.keep && !notice.ends_at) return vscode.window.showWarningMessage(textOf(notice));
  const answer = await vscode.window.showErrorMessage(textOf(notice), notice.keep ? KEEP : "Dismiss");
  if (answer === KEEP) await mark("keep");
}

function showInStatusBar(item, notices) {
  const notice = notices.find((each) => each.keep) ?? notices.find((each) => each.ends_at);
  if (!notice) return item.hide();
  item.text = notice.keep ? "$(warning) Idle pod: click to keep it" : "$(warning) The lease ends soon";
  item.tooltip = textOf(notice);
  item.command = notice.keep ? "devpod.keep" : undefined;
  item.show();
}

exports.activate = ({ subscriptions }) => {
  const item = vscode.window.createStatusBarItem(vscode.StatusBarAlignment.Left, 1000);
  item.backgroundColor = new vscode.ThemeColor("statusBarItem.warningBackground");
  const announced = new Set();
  let timer;

  async function poll() {
    try {
      await hearFromWindow();
      if (!IS_BEHIND_JUPYTER) await fs.writeFile(`${RUN}/editor-heartbeat`, "");
      const notices = JSON.parse(await fs.readFile(`${RUN}/showing.json`, "utf8"));
      showInStatusBar(item, notices);
      for (const notice of notices.filter(({ id }) => !announced.has(id))) {
        announced.add(notice.id);
        announce(notice);
      }
    } catch {
      // The pod may be starting, or its disk full.
    }
    timer = setTimeout(poll, POLL_MS);
  }

  const keep = vscode.commands.registerCommand("devpod.keep", () => mark("keep"));
  subscriptions.push(item, keep, ...watchPerson(), { dispose: () => clearTimeout(timer) });
  poll();
};
