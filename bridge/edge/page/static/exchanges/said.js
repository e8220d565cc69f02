// What was said in one exchange: the ask, the answer, and the button that unfolds them.

import { button, el, fill, say, setAttribute, show } from "../core/dom.js";
import { redraw } from "../core/state.js";
import { answered, asked, content, contentFits } from "../text/content.js";
import { WHOLE } from "../text/excerpt.js";
import { fold, unfold, wholeOf } from "./wholes.js";

const erased = () => el("div.text.quiet.erased", {}, "Erased");

export function said(room, terms) {
  const [message, answer] = [el("div.content.message"), el("div.content.answer")];
  const toggle = button("link", "", foldOrUnfold);
  let one, whole;

  async function foldOrUnfold() {
    try {
      await (whole ? fold(one) : unfold(one));
    } catch (failure) {
      return say(toggle, `${failure.message} Try again`);
    }
    redraw();
    if (!whole) toggle.scrollIntoView({ block: "nearest" });
  }

  function draw(node, parts) {
    const shown = whole ? WHOLE : room;
    const isCut = !contentFits(parts, shown);
    fill(node, [parts, isCut, one.erased], () => (one.erased ? erased() : content(parts, shown, terms)));
  }

  /** With `mustBeWhole` it is unfolded, and cannot be folded. Returns the whole exchange if that is shown. */
  function update(latest, mustBeWhole) {
    const latestWhole = wholeOf(latest, mustBeWhole);
    if (latest === one && latestWhole === whole) return whole;
    [one, whole] = [latest, latestWhole];
    const known = { ...one, ...whole };
    const sides = [asked(known), answered(known)];
    draw(message, sides[0]);
    draw(answer, sides[1]);
    show(toggle, !mustBeWhole && (one.truncated || !sides.every((parts) => contentFits(parts, room))));
    say(toggle, whole ? "Show less" : "Show more");
    setAttribute(toggle, "aria-expanded", String(Boolean(whole)));
    return whole;
  }

  return { message, answer, toggle, update };
}
