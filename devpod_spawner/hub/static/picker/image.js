// The picker's image: one from the list, or the one typed beside it, which wins.

const list = document.getElementById("devpod-image");
const typed = document.getElementById("devpod-other-image");
// Half a reference is not worth a refusal, so the text counts only once its field is left.
let settled = typed?.value.trim();

export const listedImage = () => (typed?.value.trim() ? "" : (list?.value ?? ""));
export const chosenImage = () => (settled && settled === typed.value.trim() ? settled : listedImage());

export function onImageChange(react) {
  const settle = () => {
    settled = typed?.value.trim();
    list?.classList.toggle("text-body-tertiary", Boolean(settled));
  };
  list?.addEventListener("input", () => {
    if (typed) typed.value = "";
  });
  for (const field of [list, typed]) {
    field?.addEventListener("change", () => {
      settle();
      react();
    });
  }
  settle();
}
