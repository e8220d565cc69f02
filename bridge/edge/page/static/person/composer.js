// The box in which a person writes an ask or a reply.

import { el, tell } from "../core/dom.js";
import { pollNow } from "../core/state.js";
import { attachments } from "./attachments.js";

/**
 * `send(draft)` throws a Failure unless the bridge has stored it, and may return a function to call once the
 * box is cleared. `extra` are further buttons.
 */
export function composer(draft, { label, verb, send, extra }) {
  const problem = el("p.problem", { role: "alert", hidden: true });
  const files = attachments(draft, (text) => tell(problem, text));
  const box = el("textarea", { "aria-label": label, placeholder: label, dir: "auto", rows: 3, input: edit, keydown: sendByKey });
  const sender = el("button.primary", {}, verb);
  const node = el("form.composer", { submit }, box, files.list, problem, el("footer", {}, files.button, extra, sender));
  box.value = draft.text;

  function edit() {
    draft.change({ text: box.value });
    tell(problem, null);
  }

  function sendByKey(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) node.requestSubmit();
  }

  function submit(event) {
    event.preventDefault();
    if (files.isBusy()) tell(problem, "Wait for the files to be uploaded.");
    else if (draft.isEmpty) box.focus();
    else attempt(send);
  }

  function clear() {
    draft.clear();
    box.value = "";
    files.update();
    tell(problem, null);
  }

  /** Run one sending at a time. The draft goes only when the bridge has what was sent. */
  async function attempt(sending) {
    if (box.readOnly) return;
    box.readOnly = sender.ariaDisabled = true;
    try {
      const afterwards = await sending(draft);
      clear();
      afterwards?.();
    } catch (failure) {
      const advice = "Your draft is kept. Sending it again is safe: it will not arrive twice.";
      tell(problem, failure.isUncertain ? `${failure.message} ${advice}` : failure.message);
    }
    box.readOnly = sender.ariaDisabled = false;
    pollNow();
  }

  return { node, box, problem, attempt, clear };
}
