// Bringing an agent or a person in.

import { bridgeAddress, perform } from "../core/api.js";
import { codeBlock } from "../core/copy.js";
import { confirm, inform } from "../core/dialog.js";
import { button, el } from "../core/dom.js";
import * as format from "../core/format.js";
import { nothing } from "../core/parts.js";
import { pollNow, state } from "../core/state.js";

const quoted = (word) => (/^[\w:/.#-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

export async function invite() {
  const result = await confirm({
    title: "Invite an agent",
    body: [
      el("label.field", {}, "Name", el("input", { name: "name", required: true, autocomplete: "off", autocapitalize: "none" })),
      el("label.field", {}, "What it does (optional)", el("input", { name: "description", autocomplete: "off" })),
      el("label.check", {}, el("input", { name: "mailbox", type: "checkbox" }), "Keep its asks while it is offline, as for a person"),
    ],
    verb: "Invite",
    kind: "primary",
    act: ({ name, description, mailbox }) =>
      perform("invite_agents", { names: [name], description: description || null, mailbox: mailbox ? true : null, url: bridgeAddress() }),
  });
  if (!result) return;
  pollNow();
  const [{ name, invitation, expires_at }] = result.invitations;
  const line = `hermes-bridge install ${quoted(invitation)}`;
  inform(
    ["Invited ", el("bdi", {}, name)],
    codeBlock("Run this on its machine", line, line),
    el("p", {}, `It works once, until ${format.moment(expires_at)}. Without Hermes, write `, el("code", {}, "join"), " in place of ", el("code", {}, "install"), "."),
    el("p", {}, "For a person, use Sign-in link on the new card instead."),
  );
}

export async function signInLink(name) {
  const title = ["Sign-in link for ", el("bdi", {}, name)];
  try {
    const { url, expires_at } = await perform("link_agent", { name, url: bridgeAddress() });
    inform(title, codeBlock("Link", url, url), el("p", {}, `Until ${format.moment(expires_at)}, whoever opens it can ask and answer as this agent.`));
  } catch (failure) {
    inform(title, el("p.problem", {}, failure.message));
  }
}

export function noAgents() {
  return nothing(
    "No agents yet",
    el("p", {}, "Where the bridge runs, ", el("code", {}, "hermes-bridge agents invite NAME"), " prints the line that joins one."),
    state.live.admin && button("primary", "Invite an agent", invite),
  );
}
