// The latest refusal of each kind.

import { $, el, fill, say } from "../core/dom.js";
import * as format from "../core/format.js";
import { badge, parties, when } from "../core/parts.js";
import { state } from "../core/state.js";
import { steadyList } from "./steady.js";

function entry(first) {
  const [time, times, detail] = [el("span.meta"), el("b"), el("span")];
  return {
    node: el("li", {}, el("header", {}, parties(first), time), el("p.cause", {}, badge(first.status).node, times, " ", detail)),
    update(refusal) {
      fill(time, refusal.at, () => when(refusal.at, format.moment));
      say(times, refusal.times > 1 ? ` ×${refusal.times}` : "");
      say(detail, refusal.detail);
    },
  };
}

const draw = steadyList($("refusals"), (one) => JSON.stringify([one.from, one.to, one.status]), entry, $("all-refusals"));

export const drawRefusals = () => draw(state.live.refusal_groups);
