// Keeps what the reader is looking at where it is. Browsers' own scroll anchoring is off: it does not know
// what is pointed at or selected, and Safari has none.

import { $ } from "./dom.js";

let pointed = null;
addEventListener("pointerover", (event) => (pointed = event.target));
addEventListener("pointerout", () => (pointed = null));

function selected() {
  const { isCollapsed, anchorNode } = getSelection();
  if (isCollapsed) return null;
  return anchorNode instanceof Element ? anchorNode : anchorNode.parentElement;
}

/** Say whether the reader points at something in `node`, has selected it, or is there by keyboard. */
export function isInUse(node) {
  return node.contains(pointed) || node.contains(selected()) || node.querySelector(":focus-visible") !== null;
}

function isInView(node) {
  const { top, bottom, height } = node.getBoundingClientRect();
  return height > 0 && bottom > 0 && top < innerHeight;
}

/** Return the element that matters most to the reader, of those in view. */
export function anchor() {
  const screen = $("screen");
  const writing = screen.querySelector("textarea:focus:not(:placeholder-shown)");
  const used = [pointed?.closest("button, a"), writing, selected(), pointed, document.activeElement].find((node) => {
    return screen.contains(node) && node.closest("[data-id], form") && isInView(node);
  });
  return used ?? (scrollY > 0 ? [...screen.querySelectorAll("[data-id]")].find(isInView) : undefined);
}

/** Where there is no room to scroll, it is made: below the page, or above a list that allows it. */
function shift(node, distance) {
  document.body.style.minHeight = `${scrollY + distance + innerHeight}px`;
  const list = node.closest("[data-may-pad]");
  if (list && scrollY + distance < 0) {
    list.style.paddingTop = `${parseFloat(list.style.paddingTop || 0) - scrollY - distance}px`;
  }
  scrollBy(0, distance);
}

/** Go to the top, and take away the room that was made below the page. */
export function toTop() {
  document.body.style.minHeight = "";
  scrollTo(0, 0);
}

/** Make a change, and scroll by as much as it has moved the anchor. */
export function holdingStill(change) {
  const node = anchor();
  const candidates = [node, node?.closest("[data-id]")].filter(Boolean);
  const tops = candidates.map((one) => one.getBoundingClientRect().top);
  change();
  const kept = candidates.findIndex((one) => one.getClientRects().length > 0);
  if (kept < 0) return;
  const distance = candidates[kept].getBoundingClientRect().top - tops[kept];
  if (Math.abs(distance) >= 0.5) shift(candidates[kept], distance);
}

const onScreen = new WeakSet();
const observer = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) onScreen[isIntersecting ? "add" : "delete"](target);
});

/** Say whether `node` was in view when the page was last painted. This forces no layout. */
export function wasOnScreen(node) {
  observer.observe(node);
  return onScreen.has(node);
}
