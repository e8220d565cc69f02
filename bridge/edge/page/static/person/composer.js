// The box in which a person writes an ask or a reply. All that it shows is in the draft, which may outlive it.

import { el, setAttribute, tell } from "../core/dom.js";
import { pollNow, redraw } from "../core/state.js";
import { STILL_UPLOADING, attachments } from "./attachments.js";

const RETRY_ADVICE = "Your draft is kept. Sending it again is safe: it will not arrive twice.";

/**
 * `send(draft)` throws a Failure unless the bridge has stored it, and may return a function to call once the
 * box is cleared. `extra` are further buttons.
 */
export function composer(draft, { label, verb, send, extra }) {
  const problem = el("p.problem", { role: "alert", hidden: true });
  const files = attachments(draft);
  const box = el("textarea", { "aria-label": label, placeholder: label, dir: "auto", rows: 3, input: edit, keydown: sendByKey });
  const sender = el("button.primary", {}, verb);
  const node = el("form.composer", { submit }, box, files.list, problem, el("footer", {}, files.button, extra, sender));

  function edit() {
    draft.change({ text: box.value, problem: null });
    update();
  }

  function sendByKey(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) node.requestSubmit();
  }

  function submit(event) {
    event.preventDefault();
    if (draft.uploading.size) draft.problem = STILL_UPLOADING;
    else if (draft.isEmpty) box.focus();
    else attempt(send);
    update();
  }

  /** Run one sending at a time. The draft goes only when the bridge has what was sent. */
  async function attempt(sending) {
    if (draft.isSending) return;
    draft.isSending = true;
    update();
    try {
      const afterwards = await sending(draft);
      draft.clear();
      afterwards?.();
    } catch (failure) {
      draft.problem = failure.isUncertain ? `${failure.message} ${RETRY_ADVICE}` : failure.message;
    }
    draft.isSending = false;
    redraw();
    pollNow();
  }

  function update() {
    if (box.value !== draft.text) box.value = draft.text;
    box.readOnly = draft.isSending;
    setAttribute(sender, "aria-disabled", draft.isSending);
    tell(problem, draft.problem);
    files.update();
  }

  return { node, box, problem, attempt, update };
}
