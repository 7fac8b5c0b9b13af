// What the plugins share for drawing: elements, the hub's pages, and figures in words.

import { PageConfig } from "./lab.js";

const hubPrefix = PageConfig.getOption("hubPrefix");
export const dashboard = hubPrefix && `${PageConfig.getOption("hubHost")}${hubPrefix}devpod/`;

// Children that are false, null or empty are left out.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

// Such as "7h30m", as the dashboard writes it and the dialogs take it.
export function duration(seconds) {
  if (seconds < 60) return `${Math.max(0, Math.floor(seconds))}s`;
  const minutes = Math.round(seconds / 60);
  const parts = { d: Math.floor(minutes / 1440), h: Math.floor(minutes / 60) % 24, m: minutes < 1440 ? minutes % 60 : 0 };
  return Object.entries(parts).reduce((text, [unit, count]) => (count ? `${text}${count}${unit}` : text), "");
}

export const clock = (date) => date.toLocaleString([], { weekday: "short", hour: "numeric", minute: "2-digit" });

export const gibibytes = (bytes) => `${(bytes / 2 ** 30).toLocaleString([], { maximumFractionDigits: 1 })} GiB`;
