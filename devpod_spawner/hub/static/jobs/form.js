// The form for a new or an edited job: it offers the hub's choices, and submits or previews the request.

import { api, say } from "../lib/api.js";
import { edit } from "./editing.js";
import { setValues, valuesOf } from "./fields.js";
import { jobUrl, newKey } from "./parts.js";
import { readRequest } from "./request.js";
import { BOOKING_HELP, leaseFor, quotaMeters } from "../lib/limits.js";
import { formatDuration } from "../lib/durations.js";
import { nextSlotButton } from "../lib/times.js";
import { el, show } from "../lib/view.js";
import { forPages, withLabel } from "../lib/wording.js";

const form = document.getElementById("new-job");
const fields = form.elements;
const preview = document.getElementById("preview");
const option = (value, text) => el("option", { value }, text);
// Kept while the request stays the same, so that trying again after a lost answer is safe.
let sent = {};
let timer;
// Gives the route and the body that send a request.
let address = (request) => ["jobs", request];

function gpuGroup(gpu) {
  const outlook = ({ can_wait, over_quota }) => (can_wait ? "will wait" : over_quota ? "only as preemptible" : "out of reach");
  const sizes = gpu.sizes.map((size) => option(`${gpu.name}:${size.count}`, `${size.count} × ${gpu.title}${size.fits ? "" : ` (${outlook(size)})`}`));
  return el("optgroup", { label: `${gpu.title}: ${gpu.free} of ${gpu.total} free` }, sizes);
}

function offerWithin(limits) {
  fields.priority.append(...limits.priorities.map((name) => option(name, name)));
  fields.priority.parentElement.hidden = !limits.priorities.length;
  fields.at.parentElement.hidden = !limits.may_book;
  document.getElementById("profiling-choice").hidden = !limits.may_profile;
  show("at-help", BOOKING_HELP);
  show("quotas", quotaMeters(limits.quotas.filter(({ limit }) => !["pods", "pod_gpus"].includes(limit))));
  fields.gpu.onchange = () => {
    const lease = leaseFor(limits, fields.gpu.value.split(/[:,]/)[0]);
    if (lease) fields.duration.placeholder = formatDuration(lease.job_default_seconds);
    show("duration-help", lease && `At most ${formatDuration(lease.job_max_seconds)}, with extensions.`);
  };
  fields.gpu.onchange();
}

function offerGpus(types) {
  for (const field of [fields.gpu, fields.other_gpu]) {
    const chosen = field.value;
    for (const group of field.querySelectorAll("optgroup")) group.remove();
    field.append(...types.map(gpuGroup));
    setValues(form, { [field.name]: chosen });
  }
  fields.other_gpu.disabled = types.length < 2;
}

function offerProfiles(profiles) {
  fields.profile.append(...profiles.map(({ slug, title }) => option(slug, title)));
  fields.profile.parentElement.hidden = !profiles.length;
  fields.profile_options.parentElement.hidden = !profiles.some(({ options }) => Object.keys(options).length);
  fields.profile.onchange = async () => {
    const profile = fields.profile.value;
    const options = Object.entries(profiles.find(({ slug }) => slug === profile)?.options ?? {});
    show("profile_options-help", options.map(([name, choices]) => `${name}: ${choices.join(", ")}.`).join(" "));
    const types = await api(`gpus?${new URLSearchParams({ kind: "job", ...(profile && { profile }) })}`).catch(blame);
    if (types && profile === fields.profile.value) offerGpus(types);
  };
}

const CHOICES = {
  limits: offerWithin,
  "gpus?kind=job": offerGpus,
  profiles: offerProfiles,
  images: (images) => fields.image.append(...images.map((image) => option(image.name, image.title))),
  "images/policy"({ allow, patterns }) {
    fields.other_image.parentElement.hidden = allow === "list";
    show("other_image-help", patterns.length > 0 && `From ${patterns.join(", ")}.`);
    fields.image.onchange = () => (fields.other_image.value = "");
  },
  pods: (pods) => fields.pod.append(...pods.filter(({ name }) => name !== "default").map(({ name }) => option(name, name))),
  launchers(launchers) {
    fields.launcher.replaceChildren(...launchers.map(({ name }) => option(name, name)));
    fields.launcher.value = "plain";
    fields.launcher.onchange = () =>
      show("launcher-help", launchers.find(({ name }) => name === fields.launcher.value)?.summary);
    fields.launcher.onchange();
  },
};

function blame(error) {
  say("problem", withLabel(error, form));
  if (error.nextSlot) document.getElementById("problem").append(nextSlotButton(error, fields.at));
  const name = error.field?.replace(/^steps\.\d+\./, "").split(".")[0] ?? "";
  const field = fields.namedItem(name === "image" && fields.other_image.value.trim() ? "other_image" : name);
  if (!field) return;
  field.closest("details")?.setAttribute("open", "");
  field.classList.add("is-invalid");
  field.setAttribute("aria-invalid", "true");
  field.focus();
}

function clearVerdict() {
  say("problem", null);
  preview.hidden = true;
  for (const field of fields) {
    field.classList.remove("is-invalid");
    field.removeAttribute("aria-invalid");
  }
}

async function showManifests(path, request) {
  const { manifests, warnings } = await api(path, "POST", { ...request, dry_run: true });
  const whole = (manifest) =>
    el(
      "details",
      { class: "mb-2" },
      el("summary", {}, `${manifest.kind} ${manifest.metadata.name}`),
      el("pre", { class: "devpod-output", tabindex: 0 }, JSON.stringify(manifest, null, 2)),
    );
  show("manifests", warnings.map((text) => el("p", { class: "alert alert-warning py-1 px-2" }, forPages(text))), manifests.map(whole));
  preview.hidden = false;
  preview.scrollIntoView({ block: "nearest" });
}

async function submit(path, request) {
  const text = JSON.stringify(request);
  if (sent.text !== text) sent = { text, key: newKey() };
  const job = await api(path, "POST", { ...request, idempotency_key: sent.key });
  location.assign(jobUrl(job.id));
}

// The browser's own way to fill a form after Back comes too early for the lists, whose choices are still to be read.
function remember() {
  clearTimeout(timer);
  if (!form.inert) history.replaceState({ values: valuesOf(form) }, "");
}

async function fill() {
  const [given, left] = [new URLSearchParams(location.search), history.state?.values];
  const choices = Promise.all(Object.entries(CHOICES).map(([path, offer]) => api(path).then(offer))).catch((error) =>
    say("stale", `${error.message} Some choices are missing: reload the page.`),
  );
  if (given.has("after")) fields.after.value = given.get("after");
  if (!given.has("from") && !left) return;
  form.inert = true;
  if (given.has("from")) address = await edit(form, given.get("from"), choices);
  await choices;
  setValues(form, left ?? {});
  for (const name of ["gpu", "launcher", ...(fields.profile.value ? ["profile"] : [])]) fields[name].onchange?.();
  form.inert = false;
  fields.command.focus();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  remember();
  clearVerdict();
  try {
    await (event.submitter?.id === "dry-run" ? showManifests : submit)(...address(readRequest(form)));
  } catch (error) {
    blame(error);
  }
});
form.addEventListener("input", () => {
  clearVerdict();
  clearTimeout(timer);
  timer = setTimeout(remember, 500); // browsers limit how often the history may be written
});
form.addEventListener("focusout", remember);
// Whoever comes back to the filled form wants another job.
window.addEventListener("pageshow", () => (sent = {}));

await fill().catch((error) => say("problem", error.message));
