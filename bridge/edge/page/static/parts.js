// The small pieces that the list, the thread and the side panels share.

import { el } from "./dom.js";
import * as format from "./format.js";

export const threadLink = (conversation) => `#${new URLSearchParams({ conversation })}`;

export const badge = (status) => el("span.badge", { "data-status": status, title: status }, format.label(status));

export const parties = (one) =>
  el("span.parties", {}, el("bdi", {}, one.from), el("span.arrow", {}, " → "), el("bdi", {}, one.to));

export const when = (at, show = format.time) =>
  el("time", { datetime: new Date(at).toISOString(), title: new Date(at).toLocaleString() }, show(at));

/** Filled in each second by `tick`, so that the row around it is not built again. */
export const age = (one) => el("span.age", { "data-since": one.started_at });
const timeLeft = (open) => el("span.left", { "data-ask": open.request_id });

export function took(one) {
  if (one.ended_at != null) return el("span", {}, format.duration(one.ended_at - one.started_at));
  return !one.archived && age(one);
}

export function progress(open) {
  return el(
    "div.progress",
    { "data-state": open.state },
    el("p", {}, open.detail),
    open.note && el("p.note", { dir: "auto" }, open.note),
    timeLeft(open),
  );
}

/** What of an open ask changes its row: all but the time left. */
export const steady = (open) => open && [open.state, open.detail, open.note];

const ENDS = { timeout: "Times out", expired: "Expires", agent_disconnected: "Ends as disconnected" };

export function tick(live, open) {
  const set = (node, text) => node.textContent !== text && (node.textContent = text);
  for (const node of document.querySelectorAll("[data-since]")) {
    set(node, format.countdown(live.now - node.dataset.since));
  }
  for (const node of document.querySelectorAll("[data-ask]")) {
    const ask = open.get(node.dataset.ask);
    set(node, ask?.left_ms == null ? "" : `${ENDS[ask.ends_as]} in ${format.countdown(ask.left_ms)}`);
  }
}
