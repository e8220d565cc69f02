// What a person has written and attached but not sent. It is stored at each change, so a reload keeps it.

import { state } from "../core/state.js";
import { lasting, randomKey } from "../core/storage.js";

class Draft {
  text = "";
  files = [];
  to = "";
  /** The idempotency key. It outlasts changes, so the bridge can tell if an earlier version has arrived. */
  key = randomKey();

  // These are not stored.
  uploading = new Set();
  isSending = false;
  problem = null;

  #place;

  constructor(place) {
    this.#place = place;
    Object.assign(this, lasting.read(place));
  }

  get isEmpty() {
    return !this.text.trim() && !this.files.length;
  }

  get isBegun() {
    return !this.isEmpty || this.uploading.size > 0;
  }

  change(changes) {
    const { text, files, to, key } = Object.assign(this, changes);
    if (this.isEmpty) lasting.remove(this.#place);
    else lasting.write(this.#place, { text, files, to, key });
  }

  clear() {
    this.change({ text: "", files: [], key: randomKey(), problem: null });
  }
}

const drafts = new Map();

export const hasStoredDrafts = () => lasting.keys().some((key) => key.startsWith("draft "));

/** A draft is read anew, as another tab may have changed it, unless this tab knows more of it than is stored. */
export function draftOf(name) {
  const place = `draft ${JSON.stringify([state.live.you, name])}`;
  const known = drafts.get(place);
  if (!(known?.uploading.size || known?.isSending || known?.problem)) drafts.set(place, new Draft(place));
  return drafts.get(place);
}
