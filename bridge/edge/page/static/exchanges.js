// Exchanges as the rows of the list, and as the turns of a thread.

import { el } from "./dom.js";
import * as format from "./format.js";
import { badge, parties, progress, steady, threadLink, took, when } from "./parts.js";

const CUT = { row: 180, turn: 1500 };
const CUT_LINES = { row: 5, turn: 30 };

const pattern = (search) => new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")})`, "iu");

function marked(text, search) {
  if (!search) return [text];
  const pieces = text.split(pattern(search));
  if (pieces.length > 2000) return [text];
  return pieces.map((piece, index) => (index % 2 ? el("mark", {}, piece) : piece));
}

function shorten(text, kind) {
  const lines = text.split("\n", CUT_LINES[kind]).join("\n");
  return [...lines.slice(0, 2 * CUT[kind])].slice(0, CUT[kind]).join("");
}

/** The start of a text, or the part with the match if the start has none. */
function excerpt(text, kind, search) {
  const start = shorten(text, kind);
  if (start === text) return text;
  const found = search ? text.search(pattern(search)) : -1;
  if (found < start.length) return `${start}…`;
  const lead = text.slice(0, found).match(/.{0,40}$/u)[0];
  return `…${excerpt(lead + text.slice(found), kind, "")}`;
}

/** The texts of one exchange, cut unless the reader has unfolded it. */
function texts(one, kind, page) {
  if (one.erased) {
    const mark = () => el("p.text.quiet.erased", {}, "Erased");
    return { message: [mark()], reply: [kind === "turn" && mark()] };
  }
  const whole = page.unfolded.get(one.request_id);
  const search = kind === "row" ? page.view.search?.trim() : "";
  const show = (key) => {
    const text = whole?.[key] ?? one[key];
    if (text == null) return null;
    if (text === "") return el("p.text.quiet", {}, "(empty)");
    return el("p.text", { dir: "auto" }, marked(whole ? text : excerpt(text, kind, search), search));
  };
  const isCut = (text) => text && shorten(text, kind) !== text;
  const long = one.truncated || [one.message, one.answer, one.reason].some(isCut);
  const toggle = { "aria-expanded": String(Boolean(whole)), "data-focus": "fold", click: () => page.fold(one) };
  return {
    message: [show("message"), files(one.files)],
    reply: [show("answer") ?? show("reason"), files(one.answer_files)],
    fold: long && el("button.link", toggle, whole ? "Show less" : "Show more"),
  };
}

const files = (list) =>
  list && el("ul.files", {}, list.map((file) => el("li", { title: file.id }, el("bdi", {}, file.name), ` · ${format.size(file.size)}`)));

function waiting(one, page) {
  if (one.status !== "pending") return null;
  if (one.archived) return el("p.quiet", {}, "No outcome was recorded. This ask is no longer open.");
  const open = page.open.get(one.request_id);
  const cancel = { type: "button", "data-focus": "cancel", click: () => page.cancel(one) };
  return el("div.waiting", {}, open ? progress(open) : el("span"), page.admin && el("button.danger", cancel, "Cancel"));
}

function row(one, page) {
  const { message, reply, fold } = texts(one, "row", page);
  const link = { href: threadLink(one.conversation_id), "data-focus": "thread" };
  const thread = el("a", link, "Conversation");
  const archived = one.archived && el("span.quiet", {}, "From Postgres");
  return el(
    "li.card.exchange",
    { "data-id": one.request_id },
    el("header", {}, parties(one), badge(one.status), el("span.meta", {}, took(one), when(one.started_at), thread)),
    message,
    reply[0] && el("div.reply", { "data-status": one.status }, reply),
    waiting(one, page),
    (fold || archived) && el("footer", {}, fold, archived),
  );
}

function branch(one, chain, page) {
  const ids = new Set(chain.map((other) => other.request_id));
  const isRoot = one === chain[0];
  const below = chain.filter(
    (other) => other.parent_id === one.request_id || (isRoot && other !== one && !ids.has(other.parent_id)),
  );
  const here = one.conversation_id === page.view.conversation;
  return el(
    "li",
    {},
    el(
      "a.node",
      { href: threadLink(one.conversation_id), "aria-current": here && "true" },
      parties(one),
      badge(one.status),
      el("span.gist", { dir: "auto" }, one.erased ? "Erased" : one.message),
    ),
    below.length > 0 && el("ul", {}, below.map((other) => branch(other, chain, page))),
  );
}

function turn(one, chain, page) {
  const { message, reply, fold } = texts(one, "turn", page);
  const side = (name) => (name === page.opener ? "near" : "far");
  const answered = one.status !== "pending";
  return el(
    "li.turn",
    { "data-id": one.request_id },
    el(`div.bubble.${side(one.from)}`, {}, el("header", {}, parties(one), el("span.meta", {}, when(one.started_at))), message),
    el(
      `div.bubble.${side(one.to)}`,
      { "data-status": one.status },
      el("header", {}, el("bdi.parties", {}, one.to), badge(one.status), el("span.meta", {}, took(one))),
      answered ? reply : waiting(one, page),
    ),
    fold,
    chain?.length > 1 &&
      el("section.card.chain", {}, el("h3", {}, "Who asked whom"), el("ul", {}, branch(chain[0], chain, page))),
  );
}

/** Return what `draw` needs to show a feed, with a heading for each day. */
export function items(feed, page) {
  const exchanges = feed.exchanges;
  const context = { ...page, opener: exchanges[0]?.from };
  const shown = [];
  const rooted = new Set();
  let lastDay;
  for (const one of exchanges) {
    const day = format.day(one.started_at);
    if (day !== lastDay) shown.push({ key: day, data: day, build: () => el("li.day", {}, day) });
    lastDay = day;
    const root = one.root_id ?? one.request_id;
    const chain = rooted.has(root) ? null : feed.chains[root];
    rooted.add(root);
    const whole = page.unfolded.get(one.request_id);
    shown.push({
      key: one.request_id,
      data: [one.status, one.erased, page.view, page.admin, whole?.status, steady(page.open.get(one.request_id)), chain],
      build: () => (feed.thread ? turn(one, chain, context) : row(one, context)),
    });
  }
  return shown;
}
