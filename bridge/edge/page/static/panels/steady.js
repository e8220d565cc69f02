// The lists of the side panels. While the reader is in the panels, their entries change but do not move.

import { $, keyed, say, show } from "../core/dom.js";
import { redraw } from "../core/state.js";
import { isInUse } from "../core/stillness.js";

export const MOST_SHOWN = 8;

/** Return a function that shows the first items. One that has left while in use is marked `isGone`. */
export function steadyList(list, keyOf, make, toggle) {
  const draw = keyed(list, keyOf, make);
  let shown = [];
  let most = MOST_SHOWN;
  toggle?.addEventListener("click", () => {
    most = most === MOST_SHOWN ? Infinity : MOST_SHOWN;
    shown = [];
    redraw();
  });
  return (items) => {
    if (shown.length && isInUse($("panels"))) {
      const latest = new Map(items.map((item) => [keyOf(item), item]));
      shown = shown.map((item) => latest.get(keyOf(item)) ?? { ...item, isGone: true });
    } else {
      shown = items.slice(0, most);
    }
    draw(shown);
    if (!toggle) return;
    show(toggle, items.length > MOST_SHOWN);
    say(toggle, most === MOST_SHOWN ? `Show all ${items.length}` : "Show fewer");
  };
}
