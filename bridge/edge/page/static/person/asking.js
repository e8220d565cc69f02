// A person asks: on the screen that begins a conversation, or at the foot of one.

import { go } from "../core/address.js";
import { Failure, call } from "../core/api.js";
import { el, keyed, say, setAttribute, show, tell } from "../core/dom.js";
import { nothing } from "../core/parts.js";
import { agentNamed, state } from "../core/state.js";
import { composer } from "./composer.js";
import { Draft } from "./draft.js";

/** Return the outcome so far, if the ask was accepted. An offline agent gets it when it comes back. */
async function ask(to, draft, conversation_id) {
  if (!draft.text.trim()) throw new Failure(400, "Write a message to go with the files.");
  const files = draft.files.map((file) => file.id);
  const args = { to, message: draft.text, files, conversation_id, idempotency_key: draft.key, queue: true, wait_seconds: 0 };
  const outcome = await call("ask_agent", args);
  if (!outcome.conversation_id) throw new Failure(400, outcome.detail);
  return outcome;
}

function choice(first) {
  const node = el("option", { value: first.name });
  return { node, update: (agent) => say(node, agent.online ? agent.name : `${agent.name} (offline)`) };
}

export function askScreen(view) {
  const draft = new Draft("new");
  const target = el("select", { id: "target", change: choose });
  const offer = keyed(target, (agent) => agent.name, choice);
  const [about, absence] = [el("p.about"), el("p.quiet")];
  const writing = composer(draft, { label: "Your message", verb: "Send", send });
  const form = el("div.card.asking", {}, el("label", { for: "target" }, "To"), target, about, absence, writing.node);
  const nobody = nothing("There is nobody to ask", el("p", {}, "No other agent is within your reach."));
  const others = () => state.live.agents.filter((agent) => !agent.you);

  async function send() {
    const { conversation_id } = await ask(target.value, draft);
    return () => form.isConnected && go({ conversation: conversation_id });
  }

  function choose() {
    if (draft.to !== target.value) draft.change({ to: target.value });
    update();
  }

  function update() {
    offer(others());
    show(form, others().length);
    show(nobody, !others().length);
    const agent = agentNamed(target.value);
    tell(about, agent?.description);
    tell(absence, agent && !agent.online && "It is offline. Your ask will wait for it.");
  }

  return {
    tab: "ask",
    title: "Ask",
    node: el("div", {}, el("header.screen-head", {}, el("h2", {}, "Ask an agent")), form, nobody),
    update,
    start() {
      const wanted = [draft.isEmpty ? null : draft.to, view.to, others().find((agent) => agent.online)?.name];
      target.value = wanted.find(agentNamed) ?? target.value;
      choose();
    },
  };
}

/** The box at the foot of a conversation. It asks the other party of the last turn. */
export function continuing(conversation_id, onSent) {
  let to;
  const send = async (draft) => {
    await ask(to, draft, conversation_id);
    return onSent;
  };
  const writing = composer(new Draft(conversation_id), { label: "Your message", verb: "Send", send });
  return {
    node: writing.node,
    update(last) {
      to = last && (last.from === state.live.you ? last.to : last.from);
      const awaitsReply = last?.status === "pending" && last.to === state.live.you;
      show(writing.node, agentNamed(to) && !awaitsReply);
      setAttribute(writing.box, "placeholder", `Ask ${to} more`);
    },
  };
}
