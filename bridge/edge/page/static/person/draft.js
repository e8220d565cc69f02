// What a person has written and attached but not sent. It is stored at each change, so a reload keeps it.

import { state } from "../core/state.js";
import { lasting, randomKey } from "../core/storage.js";

const EMPTY = { text: "", files: [], to: "" };

export class Draft {
  #place;

  constructor(name) {
    this.#place = `draft ${JSON.stringify([state.live.you, name])}`;
    Object.assign(this, EMPTY, { key: randomKey() }, lasting.read(this.#place));
  }

  get isEmpty() {
    return !this.text.trim() && !this.files.length;
  }

  /** `key` is the idempotency key. It lasts until a change, so sending the same draft twice asks once. */
  change(changes) {
    Object.assign(this, changes, { key: randomKey() });
    if (this.isEmpty) lasting.remove(this.#place);
    else lasting.write(this.#place, this);
  }

  clear() {
    this.change({ text: "", files: [] });
  }
}
