// Who is online, which asks are open, and what was refused.

import { $, draw, el, say } from "./dom.js";
import * as format from "./format.js";
import { age, badge, parties, progress, steady, threadLink, when } from "./parts.js";

const OPEN_SHOWN = 8;
const REFUSALS_SHOWN = 8;

const remark = (text) => ({ key: "remark", data: text, build: () => el("li.quiet", {}, text) });

function agent(one, chosen) {
  const state = one.online ? (one.instances.length > 1 ? `${one.instances.length} online` : "online") : "offline";
  const href = chosen ? "#" : `#${new URLSearchParams({ agent: one.name })}`;
  return el(
    "li",
    {},
    el(
      "a.agent",
      { href, "data-online": String(one.online), "aria-current": chosen && "true", title: one.description || null },
      el("bdi", {}, one.name),
      el("span.state", {}, state),
    ),
  );
}

const openAsk = (one) =>
  el("li", {}, el("header", {}, el("a", { href: threadLink(one.conversation_id) }, parties(one)), el("span.meta", {}, age(one))), progress(one));

const refusal = (one) =>
  el(
    "li",
    {},
    el("header", {}, parties(one), el("span.meta", {}, when(one.at, format.moment))),
    el("p.cause", {}, badge(one.status), one.times > 1 && el("b", {}, ` ×${one.times}`), " ", one.detail),
  );

/** One noisy agent should not push the other refusals out of sight. */
function grouped(refusals) {
  const groups = new Map();
  for (const one of refusals) {
    const key = JSON.stringify([one.from, one.to, one.status]);
    if (!groups.has(key)) groups.set(key, { ...one, key, times: 0 });
    groups.get(key).times += 1;
  }
  return [...groups.values()];
}

export function drawPanels(live, view) {
  say($("agent-count"), `${live.agents.filter((one) => one.online).length} of ${live.agents.length} online`);
  draw(
    $("agents"),
    live.agents.map((one) => {
      const chosen = one.name === view.agent;
      return { key: one.name, data: [one, chosen], build: () => agent(one, chosen) };
    }),
  );

  say($("open-count"), live.open_count ? String(live.open_count) : "");
  say($("jump-count"), `(${live.open_count})`);
  const open = live.open.slice(0, OPEN_SHOWN).map((one) => ({ key: one.request_id, data: steady(one), build: () => openAsk(one) }));
  if (live.open_count > OPEN_SHOWN) {
    open.push({ key: "all", data: 0, build: () => el("li", {}, el("a", { href: "#status=pending" }, "See all open asks")) });
  }
  draw($("open"), open.length ? open : [remark("Nobody is waiting for an answer.")]);

  const refusals = grouped(live.refusals).slice(0, REFUSALS_SHOWN).map((one) => ({ key: one.key, data: one, build: () => refusal(one) }));
  draw($("refusals"), refusals.length ? refusals : [remark("No ask has been refused.")]);
}
