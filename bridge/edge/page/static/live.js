// Reads `ui/api/live` into the page's state.

import { get } from "./core/api.js";
import { state } from "./core/state.js";
import { wasOnScreen } from "./core/stillness.js";

const LIVE_SECONDS = 8;
const MOST_NAMED = 100;

/** A poll can name only so many asks: first those in view, then those that were described longest ago. */
function toAskAbout(nodes) {
  const urgency = (node) => (wasOnScreen(node) ? -1 : (state.open.get(node.dataset.open)?.heard_at ?? 0));
  return nodes.toSorted((a, b) => urgency(a) - urgency(b)).slice(0, MOST_NAMED).map((node) => node.dataset.open);
}

/** Throws a Failure. */
export async function readLive() {
  const nodes = [...document.querySelectorAll("[data-open]")];
  const live = await get("live", { ask: toAskAbout(nodes) }, LIVE_SECONDS);
  const stillShown = new Set(nodes.map((node) => node.dataset.open));
  const earlier = [...state.open].filter(([id]) => stillShown.has(id));
  const latest = live.open.map((open) => [open.request_id, { ...open, heard_at: live.now }]);
  state.open = new Map([...earlier, ...latest]);
  return live;
}
