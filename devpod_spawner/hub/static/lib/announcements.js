// Keeps the announcements at the top of an open page current. The hub draws them first, in page.html.

const box = document.getElementById("devpod-announcements");

// `ids` are those in the header of an answer. `read` gets the announcements themselves.
export async function followAnnouncements(ids, read) {
  const before = box?.dataset.ids;
  if (!box || ids === null || ids === before) return;
  box.dataset.ids = ids;
  try {
    const lines = (ids ? await read() : []).map(({ message }) => Object.assign(document.createElement("p"), { textContent: message }));
    box.replaceChildren(...lines);
  } catch {
    box.dataset.ids = before;
  }
}
