// The exchanges of one view: read page by page, and kept current from the stream's head.

import { get } from "./api.js";

const PAGE = 50;
const CHANGES = 200;
const MOST_KEPT = 1000;

export class Feed {
  /** `view` is what the address says. A conversation reads oldest first, the list newest first. */
  constructor(view, changed) {
    this.view = view;
    this.thread = Boolean(view.conversation);
    this.changed = changed;
    this.chains = {};
    this.closed = false;
    this.reset();
  }

  reset() {
    this.byId = new Map();
    this.head = this.cursor = this.warning = null;
    this.more = true;
    this.loading = false;
    this.wanted = PAGE;
  }

  get exchanges() {
    const sign = this.thread ? 1 : -1;
    return [...this.byId.values()].sort((a, b) => sign * (a.started_at - b.started_at));
  }

  get filters() {
    const { conversation, search, agent, peer, day } = this.view;
    if (this.thread) return { conversation_id: conversation, text_bytes: 8000 };
    const midnight = new Date(`${day}T00:00`);
    const since = midnight.getTime();
    const until = midnight.setDate(midnight.getDate() + 1);
    return { search, agent: [agent, peer], since, until, text_bytes: 1000 };
  }

  /** Bring the feed up to `head`, which was read before anything that is asked for here. */
  async follow(head) {
    if (this.head && this.head !== head && !this.loading) await this.readChanges();
    this.head ??= head;
    this.fill();
    if (this.failure) {
      const failure = this.failure;
      this.failure = null;
      throw failure;
    }
  }

  async readChanges() {
    // With no status, or an ask that has left the chosen status would not be heard of.
    const page = await get("history", { ...this.filters, order: "changed", cursor: this.head, limit: CHANGES });
    if (page.more && !this.thread) return this.reset();
    const edge = this.more ? this.exchanges.at(-1)?.started_at : undefined;
    const status = this.thread ? "" : this.view.status;
    for (const exchange of page.exchanges) {
      const unread = this.thread ? exchange.started_at > edge : exchange.started_at < edge;
      if (status && exchange.status !== status) this.byId.delete(exchange.request_id);
      else if (!unread) this.keep(exchange);
    }
    this.head = page.cursor;
    if (!this.thread && this.byId.size > this.wanted + MOST_KEPT) return this.reset();
    await this.readChains();
  }

  /** Pages and changes can cross on the way, and an ask never opens again or gets its text back. */
  keep(exchange) {
    const known = this.byId.get(exchange.request_id);
    if (known?.erased && known.started_at === exchange.started_at && !exchange.erased) return;
    if (exchange.status !== "pending" || !this.byId.has(exchange.request_id)) {
      this.byId.set(exchange.request_id, exchange);
    }
  }

  loadMore() {
    this.wanted = this.byId.size + PAGE;
    return this.fill();
  }

  /** A search gives short pages while it works through history, so read until there is enough. */
  async fill() {
    if (this.loading || !this.more || this.byId.size >= this.wanted) return;
    this.loading = true;
    const how = this.thread ? { order: "oldest" } : { order: "newest", status: this.view.status };
    try {
      while (!this.closed && this.more && this.byId.size < this.wanted) {
        this.changed();
        const limit = this.wanted - this.byId.size;
        const page = await get("history", { ...this.filters, ...how, cursor: this.cursor, limit });
        for (const exchange of page.exchanges) this.keep(exchange);
        Object.assign(this, { cursor: page.cursor, more: page.more, warning: page.warning });
      }
      await this.readChains();
    } catch (failure) {
      if (failure.status === 400) Object.assign(this, { more: false, warning: failure.message });
      else this.failure = failure;
    } finally {
      this.loading = false;
      this.changed();
    }
  }

  async readChains() {
    if (!this.thread) return;
    const roots = [...new Set(this.exchanges.map((one) => one.root_id ?? one.request_id))];
    for (let start = 0; start < roots.length; start += PAGE) {
      Object.assign(this.chains, await get("chains", { root: roots.slice(start, start + PAGE) }));
    }
  }
}
