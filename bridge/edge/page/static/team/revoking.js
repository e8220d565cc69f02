// Taking a token, or an agent, away.

import { perform } from "../core/api.js";
import { codeBlock } from "../core/copy.js";
import { confirm, inform } from "../core/dialog.js";
import { el } from "../core/dom.js";
import * as format from "../core/format.js";
import { pollNow } from "../core/state.js";

const GRACES = { 3600: "For an hour more", 86_400: "For a day more", 0: "No longer" };

export async function rotate(name) {
  const graces = Object.entries(GRACES).map(([value, words]) => el("option", { value, selected: value === "3600" }, words));
  const result = await confirm({
    title: ["Give ", el("bdi", {}, name), " a new token?"],
    body: [
      el("label.field", {}, "The old token works", el("select", { name: "grace" }, graces)),
      el("p", {}, "Anyone who is signed in to this page as the agent is signed out at once."),
    ],
    verb: "Rotate the token",
    act: ({ grace }) => perform("rotate_token", { name, grace_seconds: Number(grace) }),
  });
  if (!result) return;
  inform(
    ["New token for ", el("bdi", {}, name)],
    codeBlock("Token", result.token, result.token),
    el("p", {}, `It cannot be shown again. The old one ends at ${format.moment(result.old_token_expires_at)}.`),
  );
}

export async function remove(name) {
  await confirm({
    title: ["Remove ", el("bdi", {}, name), "?"],
    body: el("p", {}, "Its token stops working, and its open asks are cancelled, both sent and received. Its history stays."),
    verb: "Remove the agent",
    act: () => perform("remove_agent", { name }),
  });
  pollNow();
}
