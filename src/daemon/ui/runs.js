// What happened in a run?

import { call, queryOf } from "./api.js";
import { h, svg } from "./dom.js";
import {
  badge,
  button,
  bytes,
  count,
  duration,
  empty,
  facts,
  heading,
  here,
  instant,
  jobLink,
  number,
  problem,
  quoted,
  secondsOf,
  section,
  spelled,
  table,
  tableUrl,
  when,
} from "./parts.js";

const PAGE = 50;

/** @param {Run[]} runs @param {boolean} namesJob */
export function runList(runs, namesJob) {
  /** @param {Run} run */
  const cells = (run) => [
    badge(run.status),
    [namesJob && h("b", {}, jobLink(run.job), " "), h("a.plain", { href: `#/runs/${run.run_id}` }, run.summary)],
    spelled(run.trigger),
    duration(secondsOf(run)),
    when(run.started_at),
  ];
  const titles = ["Status", "Result.long", "Trigger.wide", "Took.right.wide", "Started.right"];
  return runs.length ? table(titles, runs, cells, (run) => run.run_id) : empty("No run is on record.");
}

/** @type {View} */
export async function runsView(query) {
  const [job, status, before] = ["job", "status", "before"].map((name) => query.get(name));
  /** @type {Run[]} */
  const runs = await call(`runs${queryOf({ job, status, before, limit: String(PAGE) })}`);
  const choice = (/** @type {string | null} */ wanted) =>
    h("a.choice", { href: here({ status: wanted, before: null }), "aria-current": wanted === status }, wanted ?? "all");
  return [
    heading(job ? ["Runs of", jobLink(job)] : "Runs", [null, "loaded", "failed", "crashed", "missed"].map(choice)),
    runList(runs, !job),
    h(
      "p.pager",
      {},
      before && h("a", { href: here({ before: null }) }, "Newest"),
      runs.length === PAGE && h("a", { href: here({ before: runs[PAGE - 1].run_id }) }, "Older"),
    ),
  ];
}

/** @param {Run} run */
function timeline(run) {
  const share = (/** @type {number} */ seconds) => (100 * seconds) / (secondsOf(run) || 1);
  /** @param {Step} step */
  const row = (step) => {
    const width = Math.max(share(secondsOf(step)), 0.4);
    const x = Math.min(share(instant(step.started_at) - instant(run.started_at)), 100 - width);
    const bar = svg("rect", {
      class: step.error ? "bad" : step.stage,
      x: `${x}%`,
      width: `${width}%`,
      height: "100%",
      rx: 3,
    });
    return h(
      "li",
      { title: step.error },
      h("span", {}, h("b", {}, spelled(step.stage)), " ", step.subject),
      svg("svg", { "aria-hidden": true }, bar),
      h("span.right", {}, duration(secondsOf(step))),
    );
  };
  return h("ol.card.timeline", {}, run.steps.map(row));
}

/** @param {Commit} commit */
function commitCells(commit) {
  const changes = Object.entries(commit.changes ?? {}).filter(([, rows]) => rows);
  const added = commit.added_columns.map((column) => h("code.added", {}, `+ ${column.name}`));
  return [
    [
      h("a", { href: tableUrl(commit.output) }, commit.name),
      h("small", {}, changes.map(([what, rows]) => `${number(rows)} ${what}`).join(", ")),
    ],
    commit.write_disposition,
    number(commit.rows),
    bytes(commit.bytes),
    commit.version,
    commit.version ? added : `New, with ${count(added.length, "column")}`,
  ];
}

/** @param {Read} read */
function readCells({ name, files, file_count, bad_files, cursor, ...read }) {
  const named = files.slice(0, 5);
  return [
    name,
    [
      named.map((file) => h("code", {}, file)),
      file_count > named.length && `and ${number(file_count - named.length)} more`,
    ],
    bytes(read.bytes),
    number(read.rows),
    [
      number(read.discarded_rows + read.skipped_by_cursor + read.filtered),
      bad_files.length > 0 && h("small", {}, `and ${count(bad_files.length, "bad file")}`),
    ],
    cursor && `${cursor.column}: ${cursor.from ?? "the start"} → ${cursor.to}`,
  ];
}

/** @type {View} */
export async function runView(_, jobs, id) {
  /** @type {Run} */
  const run = await call(`runs/${encodeURIComponent(id)}`);
  const { parent, tables, resources, remarks } = run;
  const rows = tables.reduce((sum, commit) => sum + commit.rows, 0);
  return [
    heading(
      ["Run of", jobLink(run.job), badge(run.status)],
      jobs.some(({ job }) => job === run.job) && button("Run again", run.job, "run"),
    ),
    run.error ? problem(run.error) : h("p.lead", {}, run.summary),
    facts({
      Started: new Date(run.started_at).toLocaleString(),
      Took: duration(secondsOf(run)),
      Rows: number(rows),
      Trigger: spelled(run.trigger),
      "Set off by": parent && (parent.namespace ? parent.job : h("a", { href: `#/runs/${parent.run_id}` }, parent.job)),
      Package: run.package,
      "Run id": h("code", {}, run.run_id),
    }),
    run.steps.length > 0 && section("Timeline", timeline(run)),
    tables.length > 0 &&
      section(
        "Tables",
        table(
          ["Table", "Mode.wide", "Rows.right", "Size.right.wide", "Version.right", "Schema.wide"],
          tables,
          commitCells,
        ),
      ),
    resources.length > 0 &&
      section(
        "Inputs",
        table(
          ["Resource", "Read", "Size.right.wide", "Rows.right", "Left out.right.wide", "Cursor.wide"],
          resources,
          readCells,
        ),
      ),
    remarks.length > 0 &&
      section(
        "Notes",
        h(
          "ul.card.notes",
          {},
          remarks.map((remark) => h("li", {}, quoted(remark))),
        ),
      ),
  ];
}
