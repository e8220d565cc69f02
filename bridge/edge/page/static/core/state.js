// What every part of the page may read, and the two things that it may ask of main.js.

export const state = {
  /** The last response of `ui/api/live`, or null while nobody may see the page. */
  live: null,
  /** How the open asks stand, by request id. Each has the `heard_at` of the poll that described it. */
  open: new Map(),
  /** When the last poll that succeeded began, by `performance.now()`. */
  polledAt: 0,
};

export const requests = new EventTarget();
export const redraw = () => requests.dispatchEvent(new Event("redraw"));
export const pollNow = () => requests.dispatchEvent(new Event("poll"));

/** A stranger on a public page reads, and does nothing else. */
export const isSignedIn = () => state.live.admin || state.live.you !== null;
export const mayCancel = (ask) => state.live.admin || state.live.you === ask.from;
export const mayReply = (ask) => state.live.you === ask.to;
/** Postgres may hold an ask as pending for ever, if no outcome was recorded. */
export const awaitsReply = (ask) => ask.status === "pending" && !ask.archived && mayReply(ask);
export const agentNamed = (name) => state.live.agents.find((agent) => agent.name === name);
