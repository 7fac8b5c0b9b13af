// Makes the picker live: what is free, the lease, a booking, and when the pod would start. The form works without it.

import { api, hubUrl, keepCurrent } from "../lib/api.js";
import { BOOKING_HELP, leaseFor, limits, quotaMeters, readLimits } from "../lib/limits.js";
import { chosenImage, listedImage, onImageChange } from "./image.js";
import { showSizes } from "./sizes.js";
import { restartOffer } from "../dashboard/pod_restart.js";
import { formatDuration } from "../lib/durations.js";
import { asTyped, nextSlotButton, upcoming, withOffset } from "../lib/times.js";
import { el, show } from "../lib/view.js";
import { whenItStarts } from "../lib/waiting.js";
import { forPages } from "../lib/wording.js";

const byId = (id) => document.getElementById(`devpod-${id}`);
const picker = byId("picker");
const form = picker.closest("form");
const usualLabels = new WeakMap();
const chosenGpu = () => picker.querySelector("[name=gpu]:checked")?.value;
const chosenDisk = () => (byId("disk")?.value === "(scratch)" ? { persist: "false" } : { disk: byId("disk")?.value });
const asQuery = (given) => new URLSearchParams(Object.entries(given).filter(([, value]) => value)).toString();
const podName = decodeURIComponent(/\/spawn\/[^/]+\/([^/]+)/.exec(location.pathname)?.[1] ?? "default");
const TYPED = ["image", "other-image", "disk", "duration", "cpu", "memory", "nodes", "at", "priority"];
const TYPED_KEY = `devpod-picker:${picker.dataset.user}/${podName}`;

function tell(colour, label, ...text) {
  show("devpod-forecast", text.length > 0 && el("div", { class: `alert alert-${colour} py-2 px-3 mt-3 mb-0 text-break` }, ...text));
  // A form for profiles may bring a button of its own, and hide the hub's.
  for (const start of form.querySelectorAll("[type=submit]")) {
    if (!usualLabels.has(start)) usualLabels.set(start, start.textContent);
    start.textContent = label ?? usualLabels.get(start);
  }
}

function chosenProfile() {
  const given = new FormData(form);
  const profile = given.get("profile");
  const prefix = `profile-option-${profile}--`;
  const fields = [...given].filter(([name, value]) => name.startsWith(prefix) && value);
  // Only listed choices: KubeSpawner's form and others have values of their own for "another".
  const listed = fields.filter(([, value]) => !/^(unlisted[-_]choice|--.*)$/.test(value));
  return { profile, profile_options: new URLSearchParams(listed.map(([name, value]) => [name.slice(prefix.length), value])).toString() };
}

function showLease() {
  const lease = leaseFor(limits, chosenGpu()?.split(":")[0]);
  if (!limits) return;
  byId("duration").placeholder = lease?.default_seconds ? formatDuration(lease.default_seconds) : "No limit";
  const most = lease?.max_seconds && ` At most ${formatDuration(lease.max_seconds)} in all.`;
  show("devpod-duration-help", "Such as 90m, 1.5h or 2d.", most);
}

function offerChoices() {
  if (!limits) return;
  byId("booking").hidden = !limits.may_book;
  byId("classes").hidden = !limits.priorities.length;
  if (byId("priority").length === 1) byId("priority").append(...limits.priorities.map((name) => el("option", {}, name)));
  byId("at").min = asTyped(new Date());
  show("devpod-at-help", BOOKING_HELP);
  show("devpod-quotas", quotaMeters(limits.quotas));
}

function readBooking() {
  const field = byId("at");
  field.setCustomValidity("");
  try {
    form.elements.at.value = field.value && withOffset(field.value);
  } catch (error) {
    form.elements.at.value = "";
    field.setCustomValidity(error.message);
  }
  return form.elements.at.value;
}

function question() {
  if (!chosenGpu()) return null;
  const duration = byId("duration").validity.valid && byId("duration").value.trim();
  const nodes = byId("nodes")?.validity.valid && byId("nodes").value;
  const profiling = byId("profiling")?.checked;
  return asQuery({ gpu: chosenGpu(), at: readBooking(), profiling, nodes, cpu: byId("cpu")?.value.trim(), memory: byId("memory")?.value.trim(), image: chosenImage(), duration, priority: byId("priority").value, ...chosenDisk(), ...chosenProfile() });
}

async function showForecast() {
  const booked = readBooking();
  if (byId("at").validity.customError) return tell("danger", null, byId("at").validationMessage);
  if (byId("at").validity.rangeUnderflow) return tell("danger", null, "That time has passed. Choose a later one, or none.");
  const asked = question();
  if (!asked) return tell();
  const forecast = await api(`queue/forecast?${asked}`).catch((error) => error);
  if (asked !== question()) return;
  // A hub that does not answer is reported at the top of the form.
  if (forecast instanceof Error) return forecast.status < 500 ? tell("danger", null, forecast.message, nextSlotButton(forecast, byId("at"))) : tell();
  if (booked) return tell("info", "Book this start", "It can be booked, and will then start ", upcoming(booked), ".");
  if (forecast.starts_now) return tell();
  const place = forecast.position ? `It would be number ${forecast.position} in the queue. ` : "It would wait. ";
  const when = whenItStarts(forecast);
  const why = el("div", {}, forPages(forecast.message), " Once in the queue, it starts by itself, even with your browser closed.");
  tell("info", "Start when free", el("div", { class: "fw-bold" }, place), el("div", { class: "fw-bold" }, when), why);
}

function showBefore(pod) {
  const follow = el("a", { href: `${hubUrl}devpod/` }, "See or cancel it on the dashboard.");
  const waits = pod?.state === "queued" && ["This pod is already in the queue. ", follow];
  // JupyterLab's own Restart button leads here.
  const stopped = pod?.state === "stopped" && pod.message && pod.reason !== "stopped" && `Last time: ${forPages(pod.message)}`;
  const again = pod && restartOffer(pod, () => location.assign(`${hubUrl}devpod/pods/${encodeURIComponent(podName)}${location.search}`));
  // The form itself has the last GPUs and image.
  const offer = again?.differs && el("div", { class: "devpod-buttons" }, again.button, again.terms);
  const text = (waits || stopped) && el("div", { class: offer ? "mb-2" : "" }, waits || stopped);
  show("devpod-before", (text || offer) && el("div", { class: "alert alert-secondary py-2 px-3 text-break" }, text, offer));
}

// Puts back what was typed, since the hub answers a refusal with an empty form.
function restoreTyped() {
  const typed = JSON.parse(sessionStorage.getItem(TYPED_KEY));
  if (!typed) return;
  const size = [...picker.querySelectorAll("[name=gpu]:enabled")].find(({ value }) => value === typed.gpu);
  if (size) size.checked = true;
  for (const id of TYPED) if (byId(id) && typed[id]) byId(id).value = typed[id];
  if (byId("profiling")) byId("profiling").checked = Boolean(typed.profiling);
}

form.addEventListener("submit", () => {
  const typed = Object.fromEntries(TYPED.map((id) => [id, byId(id)?.value]));
  sessionStorage.setItem(TYPED_KEY, JSON.stringify({ ...typed, gpu: chosenGpu(), profiling: byId("profiling")?.checked }));
});
byId("at").addEventListener("input", readBooking);

const refused = document.querySelector(".spawn-error-msg");
if (refused?.children.length === 0) refused.textContent = forPages(refused.textContent);

const readPod = async () => (await api("pods").catch(() => [])).find(({ name }) => name === podName);
let touched = false;
picker.addEventListener("input", () => (touched = true));

// An admin may be starting someone else's pod, and our API is about the caller's own limits.
const [me, before] = await Promise.all([api("me").catch(() => null), readPod(), readLimits()]);
const own = (me?.name ?? picker.dataset.user) === picker.dataset.user;
if (own) {
  offerChoices();
  showBefore(before);
  // A new name whose start was refused is not listed.
  if (!touched && (refused || (before?.state ?? "failed") === "failed")) restoreTyped();
  picker.addEventListener("input", () => {
    showLease();
    showForecast();
  });
}

async function refreshSizes() {
  const choices = () => (own ? asQuery({ image: listedImage(), ...chosenDisk(), ...chosenProfile() }) : "");
  const asked = choices();
  const types = await api(asked ? `gpus?${asked}` : "gpus");
  if (asked === choices()) showSizes(picker, types);
}

// A hub that does not answer is reported by the next refresh.
const reconsider = () => own && refreshSizes().then(showForecast, () => {});
onImageChange(reconsider);
byId("disk")?.addEventListener("change", reconsider);

// jupyterhub-fancy-profiles changes its fields from script, with no event.
let lastProfile = asQuery(chosenProfile());
function followProfile() {
  const before = lastProfile;
  lastProfile = asQuery(chosenProfile());
  if (lastProfile !== before) reconsider();
}
if (byId("profiles")) {
  byId("profiles").addEventListener("change", followProfile);
  new MutationObserver(followProfile).observe(byId("profiles"), { subtree: true, childList: true, attributes: true });
}

keepCurrent(async () => {
  await refreshSizes();
  if (!own) return;
  await readLimits();
  offerChoices();
  showLease();
  await showForecast();
});
