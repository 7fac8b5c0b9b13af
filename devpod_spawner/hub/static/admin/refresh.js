// Keeps the parts of a page current. A part is {path(), draw(answer)}.

import { onChoice } from "./choices.js";
import { patch } from "./patch.js";
import { api, keepCurrent } from "../lib/api.js";

const EVERY_SECONDS = 3;

// Returns a way to read them all again at once.
export function keepDrawn(prefix, parts) {
  const [askedFor, drawnSerial] = [new Map(), new Map()];
  let lastSerial = 0;

  async function load(part) {
    const [path, serial] = [part.path(), ++lastSerial];
    askedFor.set(part, path);
    const answer = await api(prefix + path);
    // Answers can overtake each other.
    if (path !== part.path() || serial < drawnSerial.get(part)) return;
    drawnSerial.set(part, serial);
    part.draw(answer);
  }

  const refresh = keepCurrent(async () => {
    // All are awaited, so that while one part fails, reads of a slow one do not pile up.
    const failure = (await Promise.allSettled(parts.map(load))).find(({ status }) => status === "rejected");
    if (failure) throw failure.reason;
  }, EVERY_SECONDS);

  onChoice(() => Promise.all(parts.filter((part) => part.path() !== askedFor.get(part)).map(load)).catch(refresh));
  patch("zone", `Times are in your browser's zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`);
  return refresh;
}
