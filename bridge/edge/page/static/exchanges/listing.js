// What the list, a conversation and the inbox share: a feed's exchanges under day headings, the button that
// loads more, and the reader's place among them.

import { button, el, fill, keyed, say, show, tell } from "../core/dom.js";
import * as format from "../core/format.js";
import { redraw } from "../core/state.js";
import { anchor } from "../core/stillness.js";
import { unfold, unfoldedIds } from "./wholes.js";

const heading = (day) => ({ node: el("li.day", {}, day) });

function withDays(exchanges) {
  const days = Map.groupBy(exchanges, (one) => new Date(one.started_at).toDateString());
  return [...days.values()].flatMap((ofDay) => [{ day: format.day(ofDay[0].started_at) }, ...ofDay]);
}

/** `make` returns an exchange's part. `empty` returns what to show if there is none, given `emptyInput()`. */
export function listing(feed, { make, moreLabel, empty, emptyInput = () => null }) {
  const list = el("ol", { id: "exchanges", "aria-label": "Exchanges" });
  const draw = keyed(list, (item) => item.day ?? item.request_id, (item) => (item.day ? heading(item.day) : make(item)));
  const notice = el("p.banner", { id: "notice", role: "alert", hidden: true });
  const [blank, loading] = [el("div"), el("span.quiet", { role: "status" })];
  const more = button("", moreLabel, loadMore);
  const rows = () => [...list.querySelectorAll(":scope > [data-id]")];
  const rowOf = (id) => list.querySelector(`[data-id="${CSS.escape(id)}"]`);

  async function loadMore() {
    const last = rows().at(-1);
    last.focus({ preventScroll: true });
    // The button would be the anchor, and the page would follow it past the new rows.
    show(more, false);
    await feed.loadMore();
    const loaded = rows();
    if (document.activeElement === last) loaded[loaded.indexOf(last) + 1]?.focus({ preventScroll: true });
  }

  function update() {
    draw(withDays(feed.exchanges));
    tell(notice, feed.warning);
    const isEmpty = !feed.hasMore && !feed.shown.size;
    fill(blank, [isEmpty, emptyInput()], () => isEmpty && empty());
    say(loading, feed.isLoading ? (feed.filters.search ? "Searching…" : "Loading…") : "");
    show(more, feed.hasMore && feed.shown.size && !feed.isLoading);
  }

  function place() {
    const row = anchor()?.closest("[data-id]") ?? rows().find((one) => one.getBoundingClientRect().bottom > 0);
    return row ? { ...feed.place, id: row.dataset.id, top: row.getBoundingClientRect().top, unfolded: unfoldedIds() } : null;
  }

  /** Call it once the feed has loaded. */
  async function returnTo({ id, top, unfolded }) {
    await Promise.allSettled(unfolded.filter((one) => feed.shown.has(one)).map((one) => unfold(feed.shown.get(one))));
    redraw();
    const row = list.isConnected && rowOf(id);
    if (!row) return;
    scrollBy(0, row.getBoundingClientRect().top - top);
    if (!document.activeElement.closest("#filters")) row.focus({ preventScroll: true });
  }

  return { list, nodes: [notice, list, blank, el("p.foot", {}, loading, more)], update, place, returnTo, rowOf };
}
