// An agent's asks over time: those that it was sent above the line, and those that it made below.

import { svg } from "../core/dom.js";
import * as format from "../core/format.js";

const HEIGHT = 56;

export function chart(buckets, { since, until, bucket_ms }) {
  const first = Math.floor(since / bucket_ms);
  const width = Math.floor(until / bucket_ms) - first + 1;
  const most = (key) => Math.max(0, ...buckets.map((bucket) => bucket[key]));
  const scale = HEIGHT / Math.max(1, most("taken") + most("asked"));
  const line = HEIGHT - most("asked") * scale;

  function column({ at, taken, answered, asked }) {
    const x = at / bucket_ms - first + 0.1;
    const bar = (kind, y, height) => height > 0 && svg(`rect.${kind}`, { x, y, width: 0.8, height });
    return svg(
      "g",
      {},
      svg("title", {}, `${format.moment(at)}: received ${taken}, answered ${answered}, asked ${asked}`),
      bar("taken", line - taken * scale, taken * scale),
      bar("answered", line - answered * scale, answered * scale),
      bar("asked", line + 1, asked * scale),
    );
  }

  const frame = { viewBox: `0 0 ${width} ${HEIGHT + 1}`, preserveAspectRatio: "none", role: "img", "aria-label": "Asks over time" };
  return svg("svg.chart", frame, svg("rect.axis", { x: 0, y: line, width, height: 1 }), buckets.map(column));
}
