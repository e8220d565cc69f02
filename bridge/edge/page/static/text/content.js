// What an ask or an answer carries: text, data, a schema and files.

import { fileAddress } from "../core/api.js";
import { codeBlock } from "../core/copy.js";
import { el } from "../core/dom.js";
import * as format from "../core/format.js";
import { isSignedIn } from "../core/state.js";
import { excerpt, fits } from "./excerpt.js";
import { prose } from "./prose.js";
import { marked } from "./search.js";

const indented = (data) => JSON.stringify(data, null, 2);

export const isPermissionRequest = (ask) => Boolean(ask.data?.permission);

/** A permission request's text is a command to be judged, so every character of it is shown as it is. */
export function asked(one) {
  const { message: text, data, answer_schema: schema, files } = one;
  return isPermissionRequest(one) ? { text, data, files, isVerbatim: true } : { text, data, schema, files };
}

/** The text of an answer that is only data is that data again. */
export function answered({ answer, reason, answer_data: data, answer_files: files }) {
  const isOnlyData = data && answer?.replace(/\s/g, "") === JSON.stringify(data).replace(/\s/g, "");
  return { text: isOnlyData ? null : (answer ?? reason), data, files };
}

export function contentFits({ text, data, schema }, room) {
  return [text, data && indented(data), schema && indented(schema)].every((part) => !part || fits(part, room));
}

function textOf({ text, isVerbatim }, room, terms) {
  if (text == null) return null;
  if (text === "") return el("div.text.quiet", {}, "(empty)");
  const shown = excerpt(text, room, terms);
  if (isVerbatim || !shown.isFromStart) {
    return el(isVerbatim ? "div.text.verbatim" : "div.text", {}, el("p", {}, marked(shown.text, terms)));
  }
  return el("div.text", {}, prose(shown.text, terms, shown.text !== text));
}

function jsonOf(caption, data, room, terms) {
  if (!data) return null;
  const whole = indented(data);
  return codeBlock(caption, marked(excerpt(whole, room, terms).text, terms), whole);
}

export function fileLabel(file, terms = []) {
  return [el("bdi", {}, marked(file.name, terms)), el("span.quiet", {}, ` · ${format.size(file.size)}`)];
}

function filesOf(files, terms) {
  const link = (file) => el("a", { href: fileAddress(file), download: file.name }, fileLabel(file, terms));
  return files && el("ul.files", {}, files.map((file) => el("li", {}, isSignedIn() ? link(file) : fileLabel(file, terms))));
}

export function content(parts, room, terms) {
  const data = jsonOf("data", parts.data, room, terms);
  return [
    textOf(parts, room, terms),
    parts.isVerbatim ? el("details", {}, el("summary", {}, "Details"), data) : data,
    jsonOf("the answer's schema", parts.schema, room, terms),
    filesOf(parts.files, terms),
  ];
}
