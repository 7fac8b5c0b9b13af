// The Disks page: disks, their snapshots and shared volumes, and the dialogs that change them.

import { api, keepCurrent } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { nearlyFull, stateBadge, useInWords } from "./parts.js";
import { action, ago, aside, bytes, code, el, progressBar, show, table } from "../lib/view.js";

const NAME_HELP = "Lower-case letters, digits and hyphens, starting with a letter.";
const A_NEW_DISK = "(new)";
const ORIGINS = { manual: "by you", stop: "when a pod stopped", restore: "before a restore" };
const METHODS = { volume_snapshot: "volume snapshot", copy: "verified copy" };

let latest = { disks: [], storage: null };

const pathOf = (kind, { name }) => `${kind}/${encodeURIComponent(name)}`;
const post = (path) => (body) => api(path, "POST", body).then(() => refresh());
const isUsable = (disk) => ["ready", "pending"].includes(disk.state);

function quantity(size) {
  const [unit, factor] = [["Ti", 2 ** 40], ["Gi", 2 ** 30]].find(([, each]) => size % each === 0) ?? ["Mi", 2 ** 20];
  return `${Math.ceil(size / factor)}${unit}`;
}

// An unchanged button outlives many answers, so `question` is asked for only once it is pressed.
const button = (label, about, question, style = "btn-outline-secondary") =>
  action(label, about, () => true, async () => ask(question()), style);

const creating = () => ({
  title: "New disk",
  text: "An empty workspace, which you can choose when you start a pod.",
  fields: [
    { name: "name", label: "Name", help: NAME_HELP },
    { name: "size", label: "Size", value: quantity(latest.storage.default_size_bytes), help: "Such as 200Gi or 1Ti." },
  ],
  verb: "Create",
  submit: post("disks"),
});

const resizing = (disk) => ({
  title: `Resize ${disk.name}`,
  text: `It has ${bytes(disk.size_bytes)}. It can grow while in use, but can never shrink.`,
  fields: [{ name: "size", label: "New size", value: quantity(disk.size_bytes), help: "Such as 200Gi or 1Ti." }],
  verb: "Resize",
  submit: post(`${pathOf("disks", disk)}/resize`),
});

const snapshotting = (disk) => ({
  title: `Take a snapshot of ${disk.name}`,
  text:
    disk.snapshot_method === "copy"
      ? "Its files are copied and verified, which takes a while for a large disk. You can leave this page meanwhile."
      : "It keeps the files as they are now, for you to go back to.",
  fields: [{ name: "name", label: "Name", required: false, help: "Optional. By default, the disk's name and the time." }],
  verb: "Take snapshot",
  submit: post(`${pathOf("disks", disk)}/snapshots`),
});

const cloning = (disk) => ({
  title: `Clone ${disk.name}`,
  text: "A new disk gets a copy of its files. You can leave this page meanwhile.",
  fields: [{ name: "name", label: "Name of the new disk", help: NAME_HELP }],
  verb: "Clone",
  submit: post(`${pathOf("disks", disk)}/clone`),
});

function restoring(snapshot) {
  const mine = latest.disks.filter((disk) => disk.kind !== "operator").map(({ name }) => [name, name]);
  const gone = !latest.disks.some(({ name }) => name === snapshot.disk) && [[snapshot.disk, `${snapshot.disk}, made anew`]];
  const options = new Map([...(gone || []), ...mine, ...(latest.storage.may_create ? [[A_NEW_DISK, "A new disk…"]] : [])]);
  return {
    title: `Restore ${snapshot.name}`,
    text: "A disk that exists must not be in use, and what it holds now is kept as a snapshot.",
    fields: [
      { name: "disk", label: "To the disk", value: snapshot.disk, options },
      { name: "to", label: "Name of the new disk", help: NAME_HELP, onlyIf: ({ disk }) => disk.value === A_NEW_DISK },
    ],
    verb: "Restore",
    submit({ disk, to }) {
      if (latest.disks.some(({ name }) => name === to)) {
        throw Object.assign(new Error(`You already have a disk ${to}. Choose it above, or type another name.`), { field: "to" });
      }
      return post(`${pathOf("disk-snapshots", snapshot)}/restore`)({ to: disk === A_NEW_DISK ? (to ?? "") : disk });
    },
  };
}

const removing = (kind, thing, text) => ({
  title: `Remove ${thing.name}`,
  text,
  fields: [{ name: "confirm", label: ["Type ", code(thing.name), " to go on"] }],
  verb: "Remove for good",
  mustType: thing.name,
  submit: (typed) => api(`${pathOf(kind, thing)}?${new URLSearchParams(typed)}`, "DELETE").then(() => refresh()),
});

function diskButtons(disk) {
  if (disk.kind === "operator" || disk.state === "not_created") return null;
  const loss = "All its files are deleted, and this cannot be undone. Its snapshots stay.";
  return el(
    "div",
    { class: "devpod-buttons" },
    isUsable(disk) && [
      disk.can_grow && button("Resize", disk.name, () => resizing(disk)),
      button("Snapshot", disk.name, () => snapshotting(disk)),
      latest.storage.may_create && button("Clone", disk.name, () => cloning(disk)),
    ],
    button("Remove", `the disk ${disk.name}`, () => removing("disks", disk, loss), "btn-outline-danger"),
  );
}

function diskCard(disk) {
  const note = (...words) => el("p", { class: "small text-body-secondary" }, ...words);
  const hasFailed = disk.state === "failed" || disk.failed_restore;
  const isMine = disk.kind !== "operator";
  const facts = [
    !isMine && (disk.shared ? "Shared by all, and managed by your operator." : "Managed by your operator."),
    disk.read_only && "Read-only.",
    isMine && isUsable(disk) && !disk.can_grow && "Its storage class cannot grow.",
    disk.growing_to_bytes && `Growing to ${bytes(disk.growing_to_bytes)}.`,
    disk.used_by.length > 0 && `In use by ${disk.used_by.join(", ")}.`,
  ].filter(Boolean);
  const body = el(
    "div",
    { class: "card-body" },
    el("div", { class: "devpod-heading" }, el("h2", { class: "h5 m-0" }, disk.name), stateBadge(disk)),
    el("div", { class: "devpod-heading" }, code(disk.mount_path), el("span", {}, useInWords(disk))),
    progressBar(disk.used_percent ?? 0, disk.warning),
    nearlyFull(disk),
    disk.message && (hasFailed ? el("p", { class: "alert alert-danger small py-1 px-2" }, disk.message) : note(disk.message)),
    facts.length > 0 && note(facts.join(" ")),
    disk.measured_at ? note("Measured ", ago(disk.measured_at), ".") : disk.state === "ready" && isMine && note("Not yet measured."),
    disk.kind === "named" && isUsable(disk) && note(code(`devpodctl up --disk ${disk.name}`)),
    diskButtons(disk),
  );
  return el("article", { class: "card", "aria-label": `Disk ${disk.name}` }, body);
}

function snapshotRow(snapshot) {
  const loss = `The files that it kept of ${snapshot.disk} are deleted, and this cannot be undone.`;
  const buttons = el(
    "div",
    { class: "devpod-buttons" },
    snapshot.state === "ready" && button("Restore", snapshot.name, () => restoring(snapshot)),
    button("Remove", `the snapshot ${snapshot.name}`, () => removing("disk-snapshots", snapshot, loss), "btn-outline-danger"),
  );
  return [
    snapshot.name,
    snapshot.disk,
    [stateBadge(snapshot), aside(snapshot.message)],
    [ago(snapshot.created_at), aside(ORIGINS[snapshot.origin])],
    [bytes(snapshot.size_bytes), aside(METHODS[snapshot.method])],
    buttons,
  ];
}

function quotaMeter({ group, used_bytes: used, allowed_bytes: allowed }) {
  const title = el("span", {}, group ? `Storage quota (group ${group}) ` : "Storage quota ");
  const line = el("div", { class: "devpod-heading" }, title, el("span", {}, `${bytes(used)} of ${bytes(allowed)}`));
  return el("div", { class: "small" }, line, progressBar(allowed ? (100 * used) / allowed : 100, used >= allowed));
}

const sharedRow = (volume) => [
  code(volume.mount_path),
  volume.writable_path ? code(volume.writable_path) : "nothing",
  volume.groups.join(", ") || "everyone",
  bytes(volume.size_bytes),
];

const refresh = keepCurrent(async () => {
  const paths = ["disks", "disk-snapshots", "storage", "shared-volumes"];
  const [disks, snapshots, storage, shared] = await Promise.all(paths.map((path) => api(path)));
  latest = { disks, storage };
  const kept = storage.snapshots_kept_at_stop;
  show("new-disk", storage.may_create && button("New disk", "an empty workspace", creating, "btn-jupyter"));
  show("storage", storage.quotas.length > 0 && el("div", { class: "devpod-quotas" }, storage.quotas.map(quotaMeter)));
  show("disks", disks.length ? disks.map(diskCard) : el("p", {}, "This hub keeps no disks."));
  show(
    "snapshots",
    kept > 0 && el("p", { class: "text-body-secondary" }, `One is taken when a pod stops. Of those, each disk keeps its newest ${kept}.`),
    table(["Name", "Of the disk", "State", "Taken", "Size", ""], snapshots.map(snapshotRow), "None yet."),
  );
  document.getElementById("shared-section").hidden = !shared.length;
  show("shared", table(["Folder", "You write to", "Shared with", "Size"], shared.map(sharedRow), ""));
});
