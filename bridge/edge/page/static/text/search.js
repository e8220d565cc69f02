// Where a search matches in a text. The bridge finds the exchanges, by the rules in relay/history/search.py.

import { el } from "../core/dom.js";

const MOST_TERMS = 16;
const MOST_MARKS = 500;

function fold(character) {
  if (character < "\x80") return character.toLowerCase();
  return character.toUpperCase().toLowerCase().normalize("NFD").replace(/[\u0300-\u036f]/g, "");
}

/** Return a text with no case or accents, and for each of its characters the index that it came from. */
function folded(text) {
  let plain = "";
  let index = 0;
  const origins = [];
  for (const character of text) {
    plain += fold(character);
    while (origins.length < plain.length) origins.push(index);
    index += character.length;
  }
  origins.push(index);
  return { plain, origins };
}

export function termsOf(search = "") {
  const whole = folded(search.trim()).plain;
  const terms = new Set([...whole.matchAll(/"([^"]+)"|(\S+)/g)].map(([, phrase, word]) => phrase ?? word));
  return terms.size > MOST_TERMS ? [whole] : [...terms];
}

/** Return `[start, end]` of the matches, in order. */
export function matches(text, terms) {
  if (!terms.length) return [];
  const { plain, origins } = folded(text);
  const found = [];
  for (const term of terms) {
    let at = plain.indexOf(term);
    for (let count = 0; at >= 0 && count < MOST_MARKS; count += 1) {
      found.push([origins[at], origins[at + term.length]]);
      at = plain.indexOf(term, at + term.length);
    }
  }
  return found.sort(([a], [b]) => a - b);
}

export function marked(text, terms) {
  const pieces = [];
  let done = 0;
  for (const [start, end] of matches(text, terms)) {
    if (end <= done) continue;
    pieces.push(text.slice(done, start), el("mark", {}, text.slice(Math.max(start, done), end)));
    done = end;
  }
  return [...pieces, text.slice(done)];
}
