import { get, send } from "./api.js";
import { $, alertWith, draw, el, say } from "./dom.js";
import { items } from "./exchanges.js";
import { Feed } from "./feed.js";
import { currentView, isFiltered, offerAgents, onFilter, showFilters } from "./filters.js";
import { drawPanels } from "./panels.js";
import { tick } from "./parts.js";

const POLL_MS = 1000;

const unfolded = new Map();
let feed, live, problem, wake;
let due = false;
let signingIn = false;

function render() {
  $("board").hidden = signingIn || !live;
  $("sign-in").hidden = !signingIn;
  $("stay-out").hidden = !live;
  $("account").hidden = $("board").hidden;
  if ($("board").hidden) return;
  const { view } = feed;
  const open = new Map(live.open.map((one) => [one.request_id, one]));
  say($("account"), live.admin || live.you ? "Sign out" : "Sign in");
  $("filters").hidden = feed.thread;
  $("thread-head").hidden = !feed.thread;
  say($("thread-id"), view.conversation ?? "");
  offerAgents(live.agents.map((one) => one.name), view);
  drawPanels(live, view);
  draw($("exchanges"), items(feed, { view, open, unfolded, admin: live.admin, fold, cancel }));
  tick(live, open);
  alertWith($("notice"), problem ?? feed.warning);
  $("empty").hidden = feed.more || feed.byId.size > 0;
  draw($("empty"), [{ key: "empty", data: view, build: () => nothing(view) }]);
  say($("loading"), feed.loading ? (view.search ? "Searching…" : "Loading…") : "");
  $("more").hidden = !feed.more || !feed.byId.size;
  say($("more"), feed.thread ? "Show later turns" : "Show older");
}

function nothing(view) {
  const block = (title, ...text) => el("div", {}, el("h3", {}, title), el("p", {}, ...text));
  if (view.conversation) return block("No such conversation", "The link may be wrong, or older than history is kept.");
  if (isFiltered(view)) return block("No exchange matches", el("a", { href: "#" }, "Clear the filters"));
  return block("No exchanges yet", "Asks appear here as they are made. With an agent's token, try ", el("code", {}, 'hermes-bridge ask NAME "Hello"'), ".");
}

async function attempt(what, action) {
  problem = null;
  try {
    await action();
  } catch (failure) {
    problem = `Could not ${what}. ${failure.message}`;
  }
  render();
  pollNow();
}

async function unfold(one) {
  const page = one.truncated ? await get("history", { request_id: one.request_id }) : null;
  unfolded.set(one.request_id, page?.exchanges[0] ?? one);
}

function fold(one) {
  return attempt("load the whole text", () => unfolded.delete(one.request_id) || unfold(one));
}

function cancel(one) {
  return attempt("cancel the ask", () => send("POST", `asks/${encodeURIComponent(one.request_id)}/cancel`));
}

function showConnection(state, outage) {
  $("connection").dataset.state = state;
  say($("connection"), state);
  alertWith($("outage"), outage);
}

function askForToken() {
  const asked = signingIn;
  signingIn = true;
  render();
  if (!asked) $("token").focus();
}

async function poll() {
  const polled = feed;
  const waiting = polled.exchanges.filter((one) => one.status === "pending" && !one.archived);
  try {
    live = await get("live", { ask: waiting.slice(0, 100).map((one) => one.request_id) }, 8);
    if (live.admin || live.you) signingIn = false;
    await polled.follow(live.head);
    for (const one of polled.exchanges) {
      const whole = unfolded.get(one.request_id);
      if (whole && whole.status !== one.status) await unfold(one);
    }
    showConnection("Live");
  } catch (failure) {
    if (failure.status === 401) {
      live = null;
      showConnection("");
      return askForToken();
    }
    showConnection("Disconnected", `${failure.message} ${live ? "What you see may be out of date. " : ""}Trying again…`);
  }
  render();
}

function pollNow() {
  due = true;
  wake?.();
}

function openView() {
  const view = currentView();
  const before = feed;
  if (before) before.closed = true;
  feed = new Feed(view, () => feed.view === view && render());
  problem = null;
  document.title = feed.thread ? "Conversation · hermes-bridge" : "hermes-bridge";
  if (!feed.thread) $("back").href = location.hash || "#";
  // An older head only means that some changes are read twice.
  if (live) feed.follow(live.head);
  render();
  if (before && feed.thread) {
    scrollTo(0, 0);
    $("thread-title").focus({ preventScroll: true });
  }
}

async function signIn(secret, refused) {
  try {
    await send("POST", "session", secret);
    $("token").value = "";
    alertWith($("sign-in-error"), null);
  } catch (failure) {
    alertWith($("sign-in-error"), failure.status === 401 ? refused : failure.message);
    askForToken();
  }
  pollNow();
}

async function followAddress() {
  const { pass } = currentView();
  if (pass) history.replaceState(null, "", location.pathname);
  showFilters(currentView());
  openView();
  if (pass) await signIn(pass, "That link has expired, or is for another bridge.");
}

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn($("token").value, "That is not the admin token.");
});
$("stay-out").addEventListener("click", (event) => {
  event.preventDefault();
  signingIn = false;
  render();
});
$("account").addEventListener("click", () => {
  if (!live.admin && !live.you) return askForToken();
  attempt("sign out", () => send("DELETE", "session").then(() => location.reload()));
});
$("more").addEventListener("click", () => feed.loadMore());
for (const jump of document.querySelectorAll("[data-to]")) {
  jump.addEventListener("click", () => $(jump.dataset.to).focus());
}
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", pollNow);
onFilter(openView);

await followAddress();
for (;;) {
  due = false;
  if (!document.hidden || !live) await poll();
  if (due) continue;
  await new Promise((resolve) => {
    wake = resolve;
    if (live || !signingIn) setTimeout(resolve, POLL_MS);
  });
}
