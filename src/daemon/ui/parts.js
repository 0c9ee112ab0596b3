// What the views have in common.

import { queryOf } from "./api.js";
import { h } from "./dom.js";

/** @type {Record<string, string[]>} */
const TONES = {
  bad: ["broken", "hung", "stuck", "failing", "failed", "crashed"],
  warn: ["retrying", "late", "missed", "stopped", "undone", "pending"],
  good: ["ok", "loaded"],
  busy: ["running", "queued"],
};
const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "narrow" });
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

/** @param {string} word */
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "quiet";

/** @param {Job} job */
export const needsAttention = (job) => ["bad", "warn"].includes(toneOf(job.health));

/** @param {string} word */
export const spelled = (word) => word.replaceAll("_", " ");

/** @param {string} word */
export const badge = (word) => h(`span.badge.${toneOf(word)}`, {}, spelled(word));

/** @param {number} value */
export const number = (value) => value.toLocaleString("en");

/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(value, 1)) / 3));
  return `${(value / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** In seconds. A date alone would drop the microseconds. @param {string} time */
export const instant = (time) => Math.floor(Date.parse(time) / 1000) + Number(time.match(/\.\d+/)?.[0] ?? 0);

/** @param {Interval} interval */
export const secondsOf = (interval) => instant(interval.ended_at) - instant(interval.started_at);

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {string | null} time */
export function when(time) {
  if (!time) return h("span.faint", {}, "–");
  const ahead = (Date.parse(time) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(ahead) >= size) ?? ["second", 1];
  return h(
    "time",
    { datetime: time, title: new Date(time).toLocaleString() },
    RELATIVE.format(Math.round(ahead / size), unit),
  );
}

/** @param {string} job */
export const jobLink = (job) => h("a", { href: `#/jobs/${encodeURIComponent(job)}` }, job);

/** @param {string} table */
export const tableUrl = (table) => `#/tables/${encodeURIComponent(table)}`;

/** @param {string} label @param {string} job @param {string} action @param {string} [question] */
export function button(label, job, action, question) {
  const path = `jobs/${encodeURIComponent(job)}/${action}`;
  return h(
    "button",
    { type: "button", "data-post": path, "data-confirm": question, "aria-label": `${label} ${job}` },
    label,
  );
}

/** @param {Child} title @param {Child[]} tools */
export const heading = (title, ...tools) => h("div.heading", {}, h("h1", {}, title), h("div.tools", {}, tools));

/** @param {string} title @param {Child[]} content */
export const section = (title, ...content) => h("section", {}, h("h2", {}, title), content);

/** @param {Child[]} content */
export const empty = (...content) => h("p.card.empty", {}, content);

/** @param {Record<string, Child>} values */
export function facts(values) {
  const fact = (/** @type {string} */ name) => h("div", {}, h("dt", {}, name), h("dd", {}, values[name]));
  return h(
    "dl.card.facts",
    {},
    Object.keys(values)
      .filter((name) => values[name])
      .map(fact),
  );
}

/** @param {Failure} failure */
export function problem({ cause, outcome, hint }) {
  return h(
    "div.card.problem",
    {},
    h("pre", {}, quoted(cause)),
    outcome && h("p", {}, quoted(outcome)),
    hint && h("p", {}, h("b", {}, "Hint: "), quoted(hint)),
  );
}

/**
 * A title may have classes for its column, as in `Rows.right`. Phones hide those with `.wide`.
 * @template T @param {string[]} titles @param {T[]} items @param {(item: T) => Child[]} cells @param {(item: T) => string} [key]
 */
export function table(titles, items, cells, key) {
  const tag = (/** @type {string} */ name, /** @type {number} */ at) => titles[at].replace(/^[^.]*/, name);
  const row = (/** @type {T} */ item) =>
    h(
      "tr",
      { "data-key": key?.(item) },
      cells(item).map((cell, at) => h(tag("td", at), {}, cell)),
    );
  const head = h(
    "tr",
    {},
    titles.map((title, at) => h(tag("th", at), { scope: "col" }, title.split(".")[0])),
  );
  return h("div.card.scroll", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, items.map(row))));
}

/** A link to this view with other values in its query. @param {Record<string, string | null>} changes */
export function here(changes) {
  const [path, query] = location.hash.split("?");
  return (path || "#/") + queryOf({ ...Object.fromEntries(new URLSearchParams(query)), ...changes });
}

/** @param {URLSearchParams} query @param {string} what */
export const search = (query, what) =>
  h("input", { type: "search", placeholder: `Filter ${what}`, "aria-label": `Filter ${what}`, value: query.get("q") });

/**
 * The page of the items that pass the filter, and links to the others.
 * @template T @param {URLSearchParams} query @param {T[]} items @param {(item: T) => string} text @returns {[T[], Child]}
 */
export function paged(query, items, text, size = 50) {
  const found = items.filter((item) =>
    text(item)
      .toLowerCase()
      .includes(query.get("q")?.toLowerCase() ?? ""),
  );
  const from = Number(query.get("from")) || 0;
  const shown = found.slice(from, from + size);
  const link = (/** @type {string} */ label, /** @type {number} */ start) =>
    h("a", { href: here({ from: String(start) }) }, label);
  const pager = h(
    "p.pager",
    {},
    from > 0 && link("Previous", from - size),
    `${from + 1}–${from + shown.length} of ${number(found.length)}`,
    from + size < found.length && link("Next", from + size),
  );
  return [shown, found.length > size && pager];
}

/** Messages put names and commands between backticks. @param {string} text */
export const quoted = (text) => text.split(/`([^`\n]*)`/).map((part, at) => (at % 2 ? h("code", {}, part) : part));
