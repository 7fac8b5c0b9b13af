// Sends JupyterLab's large saves and uploads in parts, and goes on after a cut. devpod_jupyter/parts.py joins them.
// ingress-nginx takes 1 MiB in a request, less than one piece of JupyterLab's own, and Traefik gives a request 60 s.

import { PageConfig } from "../lab.js";

const FIRST_BYTES = 256 * 1024;
const MOST_BYTES = 1024 * 1024;
const LEAST_BYTES = 16 * 1024;
const PART_MS = 10000;
const TIMEOUT_MS = 90000;
const FRUITLESS_MS = 60000;
const HEADER = "X-Devpod-Parts";
// With 408 and 499, nginx and Traefik give up on a body that is slow.
const PASSING = [408, 413, 499, 502, 503, 504];
const SAVES = /^(api\/contents|lab\/api\/workspaces)\//;

const base = PageConfig.getBaseUrl();
const plainFetch = window.fetch;
const lastSaves = new Map();
let partBytes = FIRST_BYTES;
let limit = MOST_BYTES;

class Cut extends Error {}

// The whole answer, unless trying again may help.
async function exchange(url, options) {
  const [began, size] = [performance.now(), options.body?.size];
  let response;
  try {
    response = await plainFetch(url, { ...options, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    await response.clone().arrayBuffer();
  } catch {
    response = null;
  }
  if (response && (response.headers.has(HEADER) || !PASSING.includes(response.status))) {
    const inTime = Math.floor((size * PART_MS) / (performance.now() - began + 1));
    if (size >= LEAST_BYTES) partBytes = Math.max(LEAST_BYTES, Math.min(limit, inTime));
    return response;
  }
  if (size) partBytes = Math.max(LEAST_BYTES, Math.min(partBytes, size >> 1));
  if (response?.status === 413) limit = partBytes;
  throw Object.assign(new Cut("The connection to the pod was cut."), { response });
}

async function sendInParts(request, whole, isPiece) {
  const name = [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => (256 + byte).toString(16).slice(1)).join("");
  const url = `${base}api/devpod-parts/${name}`;
  const { headers, credentials, method } = request;
  let state = { received: 0 };
  let [furthest, fruitlessSince, hasSentLast] = [0, null, false];
  for (;;) {
    request.signal.throwIfAborted();
    try {
      const offset = state?.received;
      let response;
      if (!state) {
        response = await exchange(url, { headers, credentials });
      } else if (!offset || whole.size - offset > partBytes) {
        const body = whole.slice(offset, Math.min(offset + partBytes, whole.size - 1));
        response = await exchange(`${url}?offset=${offset}`, { method: "PUT", headers, credentials, body });
      } else {
        const last = { method, credentials, headers: [...headers, [HEADER, `${name} ${offset}`]], body: whole.slice(offset) };
        hasSentLast = true;
        response = await exchange(request.url, last);
        if (response.headers.has(HEADER) || response.status !== 400) return response;
        throw Object.assign(new Cut(), { response });
      }
      if (response.status === 404) return plainFetch(request); // the pod was started again with an older Jupyter
      if (!response.ok) return response;
      state = await response.json();
      // The request did arrive, and must not be repeated: a piece of an upload would be appended twice.
      if (state.answer) return new Response(state.answer.text || null, { status: state.answer.status });
      if (state.used) {
        state = null;
        await new Promise((done) => setTimeout(done, 500));
      } else if (isPiece && hasSentLast && !state.received) {
        throw new TypeError("Jupyter was restarted during the upload. Upload the file again.");
      } else if (state.received > furthest) {
        [furthest, fruitlessSince] = [state.received, null];
      } else {
        giveUpIfStuck(new Cut("The pod keeps losing the parts of this request."));
      }
    } catch (error) {
      if (!(error instanceof Cut)) throw error;
      if (error.response && isStuck()) return error.response;
      giveUpIfStuck(error);
      state = null;
      await new Promise((done) => setTimeout(done, 500));
    }
  }

  function isStuck() {
    fruitlessSince ??= performance.now();
    return performance.now() - fruitlessSince > FRUITLESS_MS;
  }

  function giveUpIfStuck(error) {
    if (isStuck()) throw new TypeError(error.message); // as fetch does
  }
}

async function save(request) {
  const whole = await request.clone().blob();
  // A small last piece of an upload must outlast a cut too.
  const isPiece = /"chunk":-?\d/.test(await whole.slice(0, 2048).text());
  return isPiece || whole.size > Math.min(partBytes, FIRST_BYTES) ? sendInParts(request, whole, isPiece) : plainFetch(request);
}

// A patch, made as the module loads: JupyterLab and each extension's drive copy `fetch` into server settings of their
// own as they start, and there is no hook for all of those.
window.fetch = (request, options) => {
  const isSave = request instanceof Request && !options && request.method === "PUT" && request.url.startsWith(base);
  if (!isSave || !SAVES.test(request.url.slice(base.length))) return plainFetch(request, options);
  // Saves of one file take turns, or one that was held up by a cut would overwrite a newer one.
  const { pathname } = new URL(request.url);
  const saved = (lastSaves.get(pathname) ?? Promise.resolve()).then(() => save(request));
  lastSaves.set(pathname, saved.then(() => {}, () => {}));
  return saved;
};

export default {
  id: "devpod-lab:parts",
  description: "Sends large saves and uploads in parts.",
  autoStart: true,
  activate({ serviceManager: { serverSettings } }) {
    // JupyterLab 3 took its reference before this module was loaded.
    if (serverSettings.fetch === plainFetch) serverSettings.fetch = window.fetch;
  },
};
