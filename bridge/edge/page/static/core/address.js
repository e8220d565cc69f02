// The view is in the address, so every view has a link. Each entry of the browser's history also has the
// reader's place in that view, so Back and a reload return to it.

import { ofThisTab, randomKey } from "./storage.js";

let screens, entry;

export const currentView = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (view) => `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;

// A browser scrolls to the top for an empty fragment.
const addressOf = (view) => location.pathname + location.search + linkTo(view).replace(/^#$/, "");

const keepPlace = (place) => ofThisTab.write(`place ${entry}`, place);

function arrive() {
  if (!history.state) history.replaceState(randomKey(), "");
  entry = history.state;
  screens.open(currentView(), ofThisTab.read(`place ${entry}`));
}

export function go(view, { replace = false } = {}) {
  const isInPlace = replace || linkTo(view) === linkTo(currentView());
  keepPlace(screens.place());
  history[isInPlace ? "replaceState" : "pushState"](randomKey(), "", addressOf(view));
  arrive();
}

function followLink(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || link.target || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(Object.fromEntries(new URLSearchParams(link.hash.slice(1))));
}

/** `handlers.open(view, place)` shows a view, and `handlers.place()` says where the reader is in it. */
export function followAddress(handlers) {
  screens = handlers;
  history.scrollRestoration = "manual";
  addEventListener("click", followLink);
  addEventListener("popstate", () => {
    keepPlace(screens.place());
    arrive();
  });
  // Whoever reloads at the top wants the latest.
  addEventListener("pagehide", () => keepPlace(scrollY > 0 ? screens.place() : null));
  arrive();
}
