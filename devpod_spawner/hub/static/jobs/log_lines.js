// Turns the bytes of several ranks' logs into lines of plain text, and keeps only the last of them.

const MOST_LINES = 5000;
const MOST_CHARACTERS = 1_000_000;
const LONGEST_LINE = 4000;
// Colours and cursor moves, window titles and links, other escapes, and control characters but for tab.
// biome-ignore lint/suspicious/noControlCharactersInRegex: removing them is its purpose
const NOT_TEXT = /\x1b\[[0-?]*[ -/]*(?:[@-~]|$)|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]?|[\x00-\x08\x0b-\x1f\x7f-\x9f]/g;

// The text that a terminal would show. A progress bar redraws itself after a carriage return, so its last drawing is the line.
function visible(raw) {
  const drawings = raw.split("\r").map((drawing) => drawing.replace(NOT_TEXT, ""));
  return drawings.findLast((drawing) => drawing) ?? "";
}

function withoutOldDrawings(raw) {
  const last = raw.lastIndexOf("\r");
  return last < 0 || raw.length <= LONGEST_LINE / 2 ? raw : visible(raw.slice(0, last)) + raw.slice(last);
}

export class LogLines {
  // Each is { rank, text }, or { note }. `dropped` counts those that no longer are here.
  ended = [];
  dropped = 0;
  #characters = 0;
  #open = new Map();

  add(rank, bytes) {
    if (!this.#open.has(rank)) this.#open.set(rank, { decoder: new TextDecoder(), raw: "" });
    const open = this.#open.get(rank);
    const raws = (open.raw + open.decoder.decode(bytes, { stream: true })).split("\n");
    open.raw = withoutOldDrawings(raws.pop());
    for (const raw of raws) this.#end(rank, visible(raw));
    if (open.raw.length > 2 * LONGEST_LINE) {
      this.#end(rank, visible(open.raw));
      open.raw = "";
    }
    this.#trim();
  }

  note(text) {
    this.ended.push({ note: text });
    this.#trim();
  }

  // The lines that have no end yet.
  get open() {
    return [...this.#open].map(([rank, { raw }]) => ({ rank, text: visible(raw) })).filter(({ text }) => text);
  }

  // Ends the open lines of one rank, or of all, when what follows does not continue them.
  close(only) {
    for (const [rank, { decoder, raw }] of this.#open) {
      if (only !== undefined && rank !== only) continue;
      const text = visible(raw + decoder.decode());
      if (text) this.#end(rank, text);
      this.#open.delete(rank);
    }
    this.#trim();
  }

  #end(rank, text) {
    for (let start = 0; start === 0 || start < text.length; start += LONGEST_LINE) {
      this.ended.push({ rank, text: text.slice(start, start + LONGEST_LINE) });
    }
    this.#characters += text.length;
  }

  #trim() {
    let count = 0;
    while (this.ended.length - count > MOST_LINES || this.#characters > MOST_CHARACTERS) {
      this.#characters -= this.ended[count++].text?.length ?? 0;
    }
    this.ended.splice(0, count);
    this.dropped += count;
  }
}
