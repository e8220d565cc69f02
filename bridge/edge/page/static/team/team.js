// The admin's screen of all agents.

import { go } from "../core/address.js";
import { perform } from "../core/api.js";
import { button, el, keyed, show, tell } from "../core/dom.js";
import { redraw, state } from "../core/state.js";
import { card } from "./card.js";
import { invite, noAgents } from "./inviting.js";

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const PERIODS = new Map([
  ["hour", { words: "Last hour", ms: HOUR, bucket_ms: MINUTE }],
  ["day", { words: "Last 24 hours", ms: 24 * HOUR, bucket_ms: 30 * MINUTE }],
  ["week", { words: "Last 7 days", ms: 7 * 24 * HOUR, bucket_ms: 3 * HOUR }],
  ["month", { words: "Last 30 days", ms: 30 * 24 * HOUR, bucket_ms: 12 * HOUR }],
]);
const STATS_SECONDS = 120;
// Counting reads all of the period's history, so the page rests ten times as long as a count took.
const REST_FACTOR = 10;
const LEAST_REST_MS = 5000;

const legend = () => el("p.legend", {}, el("span.answered", {}, "answered"), el("span.taken", {}, "not answered"), el("span.asked", {}, "asked by it"));

export function teamScreen(view, place) {
  const chosen = PERIODS.has(view.period) ? view.period : "day";
  const { ms, bucket_ms } = PERIODS.get(chosen);
  const periods = [...PERIODS].map(([value, { words }]) => el("option", { value, selected: value === chosen }, words));
  const period = el("select", { "aria-label": "Period", change: () => go({ screen: "team", period: period.value }, { replace: true }) }, periods);
  const [list, empty, key] = [el("ul.members"), noAgents(), legend()];
  const notice = el("p.banner", { role: "alert", hidden: true });
  const draw = keyed(list, (agent) => agent.name, card);
  let agents, stats, problem;
  let countAt = 0;

  async function count() {
    const began = performance.now();
    countAt = Infinity;
    try {
      stats = await perform("stats", { since: state.live.now - ms, bucket_ms }, STATS_SECONDS);
      problem = null;
    } catch (failure) {
      problem = `The figures could not be brought up to date. ${failure.message}`;
    }
    countAt = performance.now() + Math.max(LEAST_REST_MS, REST_FACTOR * (performance.now() - began));
    redraw();
  }

  async function follow() {
    if (performance.now() >= countAt) count();
    agents = await perform("list_agents");
  }

  return {
    tab: "team",
    title: "Team",
    node: el("div", {}, el("header.screen-head", {}, el("h2", {}, "Team"), key, period, button("primary", "Invite", invite)), notice, list, empty),
    update() {
      draw((agents ?? []).map((agent) => ({ ...agent, stats })));
      show(empty, agents?.length === 0);
      show(key, agents?.length);
      tell(notice, problem);
    },
    place: () => ({ scrollY }),
    follow,
    async start() {
      if (view.period) period.focus({ preventScroll: true });
      await Promise.allSettled([count(), follow()]); // the next poll tries again
      redraw();
      if (place && list.isConnected) scrollTo(0, place.scrollY);
    },
  };
}
