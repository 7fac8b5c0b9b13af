// Follows a job's log through dropped connections, repeating nothing and noting any gap.

import { request } from "../lib/api.js";

// The hub sends a heartbeat every 15 s.
const SILENCE_MS = 45_000;
const RETRY_MS = 1000;
// Nobody reads this fast, so the page jumps to the end instead of downloading it all.
const FLOOD = { bytes: 8 * 2 ** 20, ms: 10_000 };

const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

async function* records(response, onHeard) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    onHeard();
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield* lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

export class LogStream {
  #attempt = null;
  #offsets = new Map();
  #skipAhead = false;
  #stopped = false;
  #connection;

  // `query` has `tail`, and may have `rank` and `attempt`. `onChange` gets the connection's state, in words.
  constructor(jobId, query, lines, onChange) {
    Object.assign(this, { jobId, query, lines, onChange });
  }

  async run() {
    while (!this.#stopped) {
      // A browser has few connections to one host, so a tab in the background must not hold one.
      if (!document.hidden) {
        try {
          if (await this.#read()) return this.#finish("");
        } catch (error) {
          if (this.#stopped) return;
          if (error.status < 500 && error.status !== 429) return this.#finish(error.message);
          this.onChange(error.status === 429 ? error.message : "Reconnecting…");
        }
      }
      await pause(RETRY_MS);
    }
  }

  stop() {
    this.#stopped = true;
    this.reconnect();
  }

  reconnect() {
    this.#connection?.abort();
  }

  #finish(state) {
    this.lines.close();
    this.onChange(state);
  }

  // Reads from one connection, and returns whether the log is complete.
  async #read() {
    const connection = new AbortController();
    this.#connection = connection;
    const hangUp = () => connection.abort();
    let silence = setTimeout(hangUp, SILENCE_MS);
    const onHeard = () => {
      clearTimeout(silence);
      silence = setTimeout(hangUp, SILENCE_MS);
    };
    const cursor = this.#skipAhead ? [] : [...this.#offsets].map(([rank, at]) => `${this.#attempt}.${rank}:${at}`);
    const query = new URLSearchParams({ ...this.query, follow: true, cursor: cursor.join(",") });
    document.addEventListener("visibilitychange", hangUp);
    try {
      const response = await request(`jobs/${this.jobId}/log-stream?${query}`, { signal: connection.signal });
      this.onChange("Following");
      let recent = { bytes: 0, since: Date.now() };
      for await (const record of records(response, onHeard)) {
        if (record.end) return true;
        if (Date.now() - recent.since > FLOOD.ms) recent = { bytes: 0, since: Date.now() };
        recent.bytes += this.#take(record);
        this.#skipAhead = recent.bytes > FLOOD.bytes;
        if (this.#skipAhead) return false;
      }
      throw new Error("The stream was cut.");
    } finally {
      clearTimeout(silence);
      document.removeEventListener("visibilitychange", hangUp);
      hangUp();
    }
  }

  // Adds a record to the lines, and returns the number of bytes in it.
  #take({ attempt, rank, offset, data, note }) {
    if (!data && !note) return 0;
    if (attempt !== this.#attempt) {
      this.lines.close();
      if (attempt > 1) this.lines.note(`Attempt ${attempt}`);
      this.#attempt = attempt;
      this.#offsets.clear();
    }
    if (note) this.lines.note(note);
    const bytes = decode(data ?? "");
    const reached = this.#offsets.get(rank) ?? 0;
    if (offset > reached) {
      this.lines.close(rank);
      if (!note) this.lines.note(`${(offset - reached).toLocaleString("en")} bytes of rank ${rank} are not shown here.`);
    }
    this.lines.add(rank, bytes.subarray(Math.max(0, reached - offset)));
    this.#offsets.set(rank, Math.max(reached, offset + bytes.length));
    this.onChange("Following");
    return bytes.length;
  }
}
