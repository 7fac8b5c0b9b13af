// When the last backup was taken, so that a schedule that has stopped is noticed.

import { moment } from "./parts.js";
import { patch } from "./patch.js";
import { code } from "../lib/view.js";

export const lastBackup = {
  path: () => "audit?action=backup&limit=1",
  draw([entry]) {
    const words = entry ? ["The last backup was taken on ", moment(entry.at), "."] : ["No backup is on record."];
    patch("last-backup", ...words, " An operator takes one with ", code("devpodctl admin backup"), ".");
  },
};
