// An agent's text. Fenced code is set apart, and nothing else in it is interpreted.

import { codeBlock } from "../core/copy.js";
import { el } from "../core/dom.js";
import { marked } from "./search.js";

const OPENING = /^[ \t]*(`{3,}|~{3,})[ \t]*([\w+#.-]{0,30})[ \t\r]*$/;
const MOST_BLOCKS = 400;

const closes = (line, fence) => line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim());

function blocksOf(text) {
  const blocks = [{ lines: [] }];
  for (const line of text.split("\n")) {
    const block = blocks.at(-1);
    const opening = !block.fence && blocks.length < MOST_BLOCKS && line.length < 200 && line.match(OPENING);
    if (opening) {
      blocks.push({ fence: opening[1], language: opening[2], lines: [] });
    } else if (block.fence && closes(line, block.fence)) {
      block.isClosed = true;
      blocks.push({ lines: [] });
    } else {
      block.lines.push(line);
    }
  }
  return blocks;
}

/** Code that was cut short has no Copy button: half a command is worse than none. */
export function prose(text, terms, isCut) {
  const blocks = blocksOf(text);
  if (blocks.length === 1) return el("p", {}, marked(text, terms));
  return blocks.map(({ fence, language, lines, isClosed }) => {
    const body = lines.join("\n");
    if (fence) return codeBlock(language || "code", marked(body, terms), isClosed || !isCut ? body : null);
    return body.trim() && el("p", {}, marked(body.replace(/^\n/, "").trimEnd(), terms));
  });
}
