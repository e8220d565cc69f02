import { linkTo } from "../core/address.js";
import { Failure, call } from "../core/api.js";
import { confirm, inform } from "../core/dialog.js";
import { el } from "../core/dom.js";
import * as format from "../core/format.js";
import { gistOf, parties } from "../core/parts.js";
import { pollNow } from "../core/state.js";

const ERASE_SECONDS = 300;

/** An erasure that missed a copy has still erased, and is reported as such. */
async function eraseAll(id) {
  const result = await call("erase", { id }, ERASE_SECONDS);
  if (!result.count) throw new Failure(400, result.detail);
  return result;
}

/** Erase a conversation, if the admin confirms it. `first` is its first turn. */
export async function erase(id, first) {
  const result = await confirm({
    title: "Erase this conversation?",
    body: [
      el("blockquote", {}, el("p", {}, parties(first)), el("p.gist", {}, gistOf(first))),
      el("p", {}, "All that was said in it, and its files, are removed from history, the disk and the sinks. This cannot be undone."),
    ],
    verb: "Erase for good",
    act: () => eraseAll(id),
  });
  pollNow();
  if (!result) return;
  const related = result.related.map((search) => el("li", {}, el("a", { href: linkTo({ search }), target: "_blank" }, el("code", {}, search))));
  inform(
    `Erased ${format.plural(result.count, "exchange")}`,
    result.unreached.map(({ place, detail }) => el("p.problem", {}, `${place} may still hold a copy. ${detail}`)),
    related.length > 0 && [el("p", {}, "These asks were made on its behalf. They may repeat its words, and are not erased:"), el("ul", {}, related)],
    el("p", {}, "Backups, and what the agents themselves remember, are out of the bridge's reach."),
  );
}
