// The board: the admin panel's overview, without activity or actions, for every user.

import { map } from "./map.js";
import { queueTable } from "./queue.js";
import { keepDrawn } from "./refresh.js";
import { timeline } from "./timeline.js";
import { drawTotals } from "./totals.js";
import { workTable } from "./work.js";

const totals = { path: () => "summary", draw: (summary) => drawTotals(summary, false) };

keepDrawn("board/", [totals, map, timeline, workTable(), queueTable()]);
