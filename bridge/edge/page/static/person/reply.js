// A person answers an ask or a question, or decides on a coding agent's permission request.

import { perform } from "../core/api.js";
import { confirm } from "../core/dialog.js";
import { button, el, show } from "../core/dom.js";
import { awaitsReply, redraw } from "../core/state.js";
import { isPermissionRequest } from "../text/content.js";
import { composer } from "./composer.js";
import { draftOf } from "./draft.js";

/** Say whether the draft is the ask's outcome. So it is if only the response to sending it was lost. */
const endedWith = (whole, draft) => (whole?.answer ?? whole?.reason)?.trim() === draft.text.trim();

/** A request that can be allowed in several ways has them as its choices. */
function waysToAllow({ data: { choices } }) {
  const ways = Array.isArray(choices) ? choices.filter((choice) => typeof choice === "string" && choice !== "deny") : [];
  return ways.length ? ways : ["allow"];
}

export function replying({ request_id, from }) {
  const draft = draftOf(request_id);
  const node = el("div.replying");
  let parts, isSent;

  async function reply(args) {
    await perform("reply", { request_id, ...args });
    isSent = true;
  }

  async function decline(writing) {
    const error = draft.text.trim() || "Declined.";
    const body = el("p", {}, "The ask ends as failed, and ", el("bdi", {}, from), " is told: ", el("q", {}, error));
    if (await confirm({ title: "Decline this ask?", body, verb: "Decline" })) writing.attempt(() => reply({ error }));
  }

  function build(ask) {
    const send = () => reply({ answer: draft.text, files: draft.files.map((file) => file.id) });
    const extra = button("danger", "Decline", () => decline(writing));
    const writing = composer(draft, { label: "Your reply", verb: "Reply", send, extra });
    const decide = (kind, label, answer) => button(kind, label, () => writing.attempt(() => reply({ answer })));
    const allow = (way) => decide("primary", way === "allow" ? "Allow" : ["Allow: ", el("bdi", {}, way)], way);
    const discard = button("link", "Discard it", () => {
      draft.clear();
      redraw();
    });
    const late = el("p.problem", {}, "This ask ended before your reply was sent. ", discard);
    const decision = () => el("form.composer", {}, writing.problem, el("footer", {}, decide("danger", "Deny", "deny"), waysToAllow(ask).map(allow)));
    node.append(isPermissionRequest(ask) ? decision() : writing.node, late);
    return { writing, late };
  }

  /** Nobody can answer before `whole`, the ask with nothing cut, is on the screen. */
  function update(one, whole) {
    const isOpen = awaitsReply(one) && !isSent;
    if (!isOpen && !draft.isEmpty && (one.erased || endedWith(whole, draft))) draft.clear();
    const isShown = isOpen ? Boolean(whole) : !draft.isEmpty;
    const isLate = !isOpen && whole?.status === one.status;
    if (!isShown && node.contains(document.activeElement)) node.closest("[data-id]").focus({ preventScroll: true });
    show(node, isShown);
    if (!isShown) return;
    parts ??= build(whole ?? one);
    show(parts.late, isLate);
    parts.writing.update();
  }

  return { node, update, needsWhole: (one) => one.status === "pending" || !draft.isEmpty };
}
