import { block, blockedUsers } from "./admin_access.js";
import { diskButtons, offboard, queueButtons, workButtons } from "./admin_actions.js";
import { cullIdle } from "./admin_cull.js";
import { afterAction } from "./admin_dialog.js";
import { map } from "./admin_map.js";
import { patch } from "./admin_patch.js";
import { queueTable } from "./admin_queue.js";
import { auditLog, drawIdleUsers, leftDisks } from "./admin_records.js";
import { keepDrawn } from "./admin_refresh.js";
import { timeline } from "./admin_timeline.js";
import { drawTotals } from "./admin_totals.js";
import { workTable } from "./admin_work.js";

const IDLE_MODES = { report: "Idle pods are reported, not culled.", off: "Idle culling is off." };
let [mayReorder, requests] = [false, null];
const queueRows = queueTable((request) => queueButtons(request, mayReorder));
const queue = { ...queueRows, draw: (answer) => queueRows.draw((requests = answer)) };

function offerAction(id, allowed, onclick) {
  Object.assign(document.getElementById(id), { hidden: !allowed, onclick });
}

const totals = {
  path: () => "summary",
  draw(summary) {
    if (mayReorder !== summary.may_reorder) {
      mayReorder = summary.may_reorder;
      if (requests) queue.draw(requests);
    }
    drawTotals(summary, true);
    drawIdleUsers(summary.idle_users);
    const scope = !summary.covers_everyone && "The totals count everyone. The lists have only the users that your role covers.";
    patch("remarks", [IDLE_MODES[summary.idle_mode], scope].filter(Boolean).join(" "));
    offerAction("cull", summary.may_manage, () => cullIdle(summary.idle_after_seconds));
    offerAction("block", summary.may_offboard, block);
    offerAction("offboard", summary.may_offboard, offboard);
  },
};

afterAction(keepDrawn("admin/", [totals, map, timeline, workTable(workButtons), queue, auditLog, blockedUsers, leftDisks(diskButtons)]));
