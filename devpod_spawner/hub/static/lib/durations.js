// Writing a duration, as core/durations.py does.

const UNIT_SECONDS = { d: 86400, h: 3600, m: 60, s: 1 };

// Such as "1h30m". `rough` rounds to minutes past a minute, and drops them past a day.
export function formatDuration(seconds, { rough = false } = {}) {
  let left = Math.max(0, Math.floor(seconds));
  if (rough && left >= 60) left = Math.floor((left + 29) / 60) * 60;
  if (rough && left >= UNIT_SECONDS.d) left -= left % 3600;
  const parts = Object.entries(UNIT_SECONDS).map(([unit, size]) => {
    const count = Math.floor(left / size);
    left %= size;
    return count ? `${count}${unit}` : "";
  });
  return parts.join("") || "0s";
}
