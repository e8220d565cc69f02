// The view is kept in the address, so that every view has a link and Back works.

import { $, draw, el } from "./dom.js";

const FILTERS = ["search", "agent", "peer", "status", "day"];
const form = $("filters");

export const currentView = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const isFiltered = (view) => FILTERS.some((name) => view[name]);

function offer(select, first, names, chosen) {
  // History may name an agent that has since left the config.
  const values = [...new Set(["", ...names, chosen ?? ""])];
  draw(select, values.map((value) => ({ key: value, data: value, build: () => el("option", { value }, value || first) })));
  select.value = chosen ?? "";
}

export function offerAgents(names, view) {
  const print = JSON.stringify([names, view.agent, view.peer]);
  if (form.dataset.offered === print) return;
  form.dataset.offered = print;
  offer(form.agent, "Any agent", names, view.agent);
  offer(form.peer, "with anyone", names.filter((name) => name !== view.agent), view.peer);
  form.peer.hidden = !view.agent;
}

export function showFilters(view) {
  for (const name of ["search", "status", "day"]) form[name].value = view[name] ?? "";
}

export function onFilter(changed) {
  let typing;
  const apply = () => {
    clearTimeout(typing);
    if (form.hidden) return;
    if (!form.agent.value || form.agent.value === form.peer.value) form.peer.value = "";
    const chosen = FILTERS.map((name) => [name, form[name].value]).filter(([, value]) => value);
    history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
    changed();
  };
  form.addEventListener("input", (event) => {
    clearTimeout(typing);
    if (event.target === form.search) typing = setTimeout(apply, 250);
    else apply();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    apply();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input, select") && form.offsetParent) {
      event.preventDefault();
      form.search.focus();
    }
  });
}
