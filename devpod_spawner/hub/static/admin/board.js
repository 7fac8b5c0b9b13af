import { map } from "./admin_map.js";
import { queueTable } from "./admin_queue.js";
import { keepDrawn } from "./admin_refresh.js";
import { timeline } from "./admin_timeline.js";
import { drawTotals } from "./admin_totals.js";
import { workTable } from "./admin_work.js";

const totals = { path: () => "summary", draw: (summary) => drawTotals(summary, false) };

keepDrawn("board/", [totals, map, timeline, workTable(), queueTable()]);
