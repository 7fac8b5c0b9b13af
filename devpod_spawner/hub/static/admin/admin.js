// The admin panel: its parts, and the actions that the viewer may take.

import { block, blockedUsers } from "./access.js";
import { offboard, queueButtons, workButtons } from "./actions.js";
import { announce, announcements } from "./announcements.js";
import { lastBackup } from "./backups.js";
import { cullIdle } from "./cull.js";
import { afterAction } from "./dialog.js";
import { usersDisks } from "./disks.js";
import { map } from "./map.js";
import { badNodes, takeOut } from "./nodes.js";
import { patch } from "./patch.js";
import { queueTable } from "./queue.js";
import { quotas, setQuota } from "./quotas.js";
import { auditLog, drawIdleUsers } from "./records.js";
import { keepDrawn } from "./refresh.js";
import { offerSupport } from "./support.js";
import { timeline } from "./timeline.js";
import { drawTotals } from "./totals.js";
import { maintenance, planMaintenance, reservations, reserve } from "./windows.js";
import { workTable } from "./work.js";

const IDLE_MODES = { report: "Idle pods are reported, not culled.", off: "Idle culling is off." };
let [mayReorder, requests] = [false, null];
const queueRows = queueTable((request) => queueButtons(request, mayReorder));
const queue = {
  ...queueRows,
  draw(answer) {
    requests = answer;
    queueRows.draw(answer);
  },
};

function offerAction(id, allowed, onclick) {
  Object.assign(document.getElementById(id), { hidden: !allowed, onclick });
}

const totals = {
  path: () => "summary",
  draw(summary) {
    if (mayReorder !== summary.may_reorder) {
      mayReorder = summary.may_reorder;
      if (requests) queue.draw(requests);
      for (const part of [maintenance, reservations]) part.allow(mayReorder);
    }
    drawTotals(summary, true);
    drawIdleUsers(summary.idle_users);
    const scope = !summary.covers_everyone && "The totals count everyone. The lists have only the users that your role covers.";
    patch("remarks", [IDLE_MODES[summary.idle_mode], scope].filter(Boolean).join(" "));
    document.getElementById("last-backup").hidden = !summary.covers_everyone;
    offerAction("cull", summary.may_manage, () => cullIdle(summary.idle_after_seconds));
    offerAction("plan-maintenance", summary.may_reorder, planMaintenance);
    offerAction("reserve", summary.may_reorder, reserve);
    offerAction("take-out", mayReorder, () => takeOut());
    offerAction("set-quota", mayReorder, () => setQuota(summary.types.map((type) => type.gpu_type)));
    offerAction("announce", mayReorder, announce);
    offerAction("block", summary.may_offboard, block);
    offerAction("offboard", summary.may_offboard, offboard);
  },
};

const parts = [totals, map, timeline, workTable(workButtons), queue, maintenance, reservations, auditLog, blockedUsers, usersDisks, lastBackup];
const operations = [badNodes, quotas, announcements].map((part) => part(() => mayReorder));
offerSupport();
afterAction(keepDrawn("admin/", [...parts, ...operations]));
