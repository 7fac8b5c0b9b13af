// Keeps the picker's sizes in step with what is free.

import { forPages } from "../lib/wording.js";

export function showSizes(picker, types) {
  for (const gpu of types) {
    const card = picker.querySelector(`[data-gpu="${gpu.name}"]`);
    if (!card) continue;
    const more = gpu.can_grow ? ", more on demand" : "";
    card.querySelector(".devpod-free").textContent = `${gpu.free} of ${gpu.total} free${more}`;
    Object.assign(card.querySelector("progress"), { max: gpu.total || 1, value: gpu.free });
    card.querySelector(".devpod-why").textContent = forPages(gpu.sizes.find((size) => !size.fits)?.why_not) ?? "";
    for (const size of gpu.sizes) {
      const input = card.querySelector(`[value="${gpu.name}:${size.count}"]`);
      if (!input) continue;
      input.disabled = !size.fits && !size.can_wait;
      input.parentElement.title = forPages(size.why_not) ?? "";
      input.parentElement.querySelector(".devpod-waits").textContent = size.can_wait ? "will wait" : size.over_quota ? "over your quota" : "";
      // A checked but disabled choice would send no GPU at all.
      if (input.checked && input.disabled) {
        picker.dataset.last = input.value;
        input.checked = false;
      } else if (!input.disabled && input.value === picker.dataset.last && !picker.querySelector("[name=gpu]:checked")) {
        input.checked = true;
      }
    }
  }
}
