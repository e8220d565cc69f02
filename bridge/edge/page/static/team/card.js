// One agent, as the admin sees it.

import { linkTo } from "../core/address.js";
import { button, el, fill, say, setAttribute, show, tell } from "../core/dom.js";
import * as format from "../core/format.js";
import { state } from "../core/state.js";
import { chart } from "./chart.js";
import { signInLink } from "./inviting.js";
import { remove, rotate } from "./revoking.js";

const NO_ASKS = { asked: 0, taken: 0, outcomes: {}, buckets: [], usage: {} };

function presence({ online, instances, last_seen, left_reason }) {
  if (online) return `Online: ${instances.join(", ")}`;
  if (last_seen == null) return "Has never connected";
  return `Last seen ${format.moment(last_seen)}${left_reason ? ` (${left_reason})` : ""}`;
}

function figures({ taken, asked, median_ms, p95_ms }) {
  const time = (ms) => (ms == null ? "–" : format.duration(ms));
  const all = { Received: format.count(taken), Asked: format.count(asked), Median: time(median_ms), "95% within": time(p95_ms) };
  return Object.entries(all).map(([term, value]) => el("div", {}, el("dt", {}, term), el("dd", {}, value)));
}

function outcomes(name, counts) {
  return Object.entries(counts).map(([status, count]) => {
    return el("a.badge", { "data-status": status, href: linkTo({ agent: name, status }) }, `${format.count(count)} ${format.label(status)}`);
  });
}

/** `update` takes the agent as `list_agents` has it, with the last result of `stats` as its `stats`. */
export function card({ name }) {
  const [about, seen, mailbox] = [el("p.about"), el("p.seen.quiet"), el("span.badge.plain", {}, "mailbox")];
  const [numbers, ends, graph, usage] = [el("dl.figures"), el("p.outcomes"), el("div"), el("p.usage.quiet")];
  const changes = el("span.changes", {}, button("", "Rotate token", () => rotate(name)), button("danger", "Remove", () => remove(name)));
  const inFile = el("span.quiet", {}, "Set in the config file");
  const title = el("a.agent", { href: linkTo({ agent: name }) }, el("bdi", {}, name));
  const actions = el("footer", {}, button("", "Sign-in link", () => signInLink(name)), changes, inFile);
  return {
    node: el("li.card.member", { "data-id": name }, el("h3", {}, title, mailbox), about, seen, numbers, graph, ends, usage, actions),
    update({ stats, ...agent }) {
      setAttribute(title, "data-online", String(agent.online));
      show(mailbox, agent.mailbox);
      tell(about, agent.description);
      say(seen, presence(agent));
      const isInFile = state.live.agents_in_file.includes(name);
      show(changes, !isInFile);
      show(inFile, isInFile);
      if (!stats) return;
      const own = stats.agents.find((one) => one.name === name) ?? NO_ASKS;
      fill(numbers, own, () => figures(own));
      fill(ends, own.outcomes, () => outcomes(name, own.outcomes));
      fill(graph, [own.buckets, stats.until], () => chart(own.buckets, stats));
      tell(usage, format.usage(own.usage));
    },
  };
}
