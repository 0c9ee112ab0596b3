// Draws datasets and jobs in layers, with data flowing to the right.

import { h, svg } from "./dom.js";
import { tableUrl } from "./parts.js";

const [WIDTH, HEIGHT, STEP_X, STEP_Y, LETTERS] = [184, 48, 232, 62, 22];

/** @typedef {{name: string, kind: string, before: Set<Box>, layer?: number, row: number}} Box */

/** @param {Flow[]} flows */
function boxesOf(flows) {
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  const outputs = new Set(flows.map((flow) => flow.output));
  /** @param {string} name @param {string} kind */
  const box = (name, kind) => {
    const found = boxes.get(`${kind} ${name}`) ?? { name, kind, before: new Set(), row: 0 };
    boxes.set(`${kind} ${name}`, found);
    return found;
  };
  for (const { input, job, output } of flows) {
    box(job, "job").before.add(box(input, outputs.has(input) ? "table" : "source"));
    box(output, "table").before.add(box(job, "job"));
  }
  return [...boxes.values()];
}

/** The longest path to it. A cycle is cut where it closes. @param {Box} box @returns {number} */
function layerOf(box) {
  if (box.layer === undefined) {
    box.layer = -1;
    box.layer = Math.max(-1, ...[...box.before].map(layerOf)) + 1;
  }
  return box.layer;
}

/** Each box goes as near as it can to the row of the first one that feeds it. @param {Box[]} boxes */
function arrange(boxes) {
  const wanted = (/** @type {Box} */ box) => [...box.before][0]?.row ?? 0;
  /** @type {number[]} */
  const free = [];
  /** @type {Set<Box>} */
  const placed = new Set();
  /** @param {Box} box */
  const place = (box) => {
    if (placed.has(box)) return;
    placed.add(box);
    box.before.forEach(place);
    box.row = box.before.size ? Math.max(wanted(box), free[layerOf(box)] ?? 0) : Math.max(0, ...Object.values(free));
    free[layerOf(box)] = box.row + 1;
  };
  boxes.forEach(place);
}

/** @param {Box} box */
const corner = (box) => [layerOf(box) * STEP_X + 2, box.row * STEP_Y + 2];

/** @param {Box} from @param {Box} to */
function edge(from, to) {
  const [[x1, y1], [x2, y2]] = [corner(from), corner(to)];
  const [start, end, bend] = [y1 + HEIGHT / 2, y2 + HEIGHT / 2, x2 - (STEP_X - WIDTH) / 2];
  return svg("path", {
    d: `M${x1 + WIDTH} ${start}H${x2 - STEP_X + WIDTH}C${bend} ${start} ${bend} ${end} ${x2 - 6} ${end}H${x2 - 1}m-5-4l5 4-5 4`,
  });
}

/** @param {Box} box @param {string} [focus] */
function draw(box, focus) {
  const { name, kind } = box;
  const [x, y] = corner(box);
  const [own, above] = name.split("/").reverse();
  const cut = (/** @type {string} */ text) => (text.length > LETTERS ? `${text.slice(0, LETTERS - 1)}…` : text);
  const href = { job: `#/jobs/${encodeURIComponent(name)}`, table: tableUrl(name) }[kind];
  return svg(
    href ? "a" : "g",
    { href, class: kind, "aria-current": name === focus },
    svg("title", {}, name),
    svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: kind === "job" ? HEIGHT / 2 : 8 }),
    svg("text", { x: x + 16, y: y + 19, class: "kind" }, cut(above ? `${kind} in ${above}` : kind)),
    svg("text", { x: x + 16, y: y + 36 }, cut(own)),
  );
}

/** @param {Flow[]} flows @param {string} [focus] */
export function graph(flows, focus) {
  const boxes = boxesOf(flows);
  arrange(boxes);
  const [width, height] = [WIDTH, HEIGHT].map(
    (size, axis) => Math.max(...boxes.map((box) => corner(box)[axis])) + size + 2,
  );
  const edges = boxes.map((box) => [...box.before].map((from) => edge(from, box)));
  return h(
    "div.card.scroll.graph",
    {},
    svg(
      "svg",
      { width, height },
      edges,
      boxes.map((box) => draw(box, focus)),
    ),
  );
}
