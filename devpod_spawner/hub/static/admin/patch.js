// Brings a part of the page up to date in place. Elements that stay keep their focus, scroll position and selected
// text. Siblings are matched by `data-key`, so a button never comes to act on another row than the one it was in.

import { el } from "../lib/view.js";

export function patch(id, ...children) {
  const focused = document.activeElement;
  const place = document.getElementById(id);
  const hadFocus = place.contains(focused);
  patchChildren(place, el("div", {}, ...children));
  if (hadFocus && document.activeElement !== focused) refocus(focused, place);
}

// Gives an element the focus back. If it is gone, the keyboard goes on from its section, not from the top of the page.
export function refocus(element, place) {
  const usable = element.isConnected && !element.closest("[hidden]");
  (usable ? element : place.closest("[tabindex]"))?.focus({ preventScroll: true });
}

function byIdentity(parent) {
  let unkeyed = 0;
  const found = new Map();
  for (const node of parent.childNodes) {
    const key = node.dataset?.key;
    const identity = `${node.nodeName} ${JSON.stringify(key ?? unkeyed++)}`;
    found.set(found.has(identity) ? Symbol() : identity, node);
  }
  return found;
}

function patchChildren(old, fresh) {
  const [had, wanted] = [byIdentity(old), byIdentity(fresh)];
  for (const [identity, node] of had) if (!wanted.has(identity)) node.remove();
  let next = old.firstChild;
  for (const [identity, node] of wanted) {
    const kept = had.get(identity);
    if (kept) patchNode(kept, node);
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

function patchNode(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  old.onclick = fresh.onclick;
  patchChildren(old, fresh);
}
