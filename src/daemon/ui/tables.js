// Did the data arrive, and where is it from?

import { call, queryOf } from "./api.js";
import { h } from "./dom.js";
import { graph } from "./graph.js";
import { empty, facts, heading, jobLink, paged, search, section, table, tableUrl, when } from "./parts.js";

/** @param {Load} load */
const runLink = (load) => h("a", { href: `#/runs/${load.run_id}` }, when(load.time));

/** @type {View} */
export async function tablesView(query) {
  const [shown, pager] = paged(query, /** @type {Load[]} */ (await call("tables")), (load) => load.label);
  /** @param {Load} load */
  const cells = (load) => [
    [h("b", {}, h("a", { href: tableUrl(load.output) }, load.label)), h("small", {}, load.output)],
    jobLink(load.job),
    load.version,
    runLink(load),
  ];
  return [
    heading("Tables", search(query, "tables")),
    shown.length
      ? table(["Table.long", "Job.wide", "Version.right", "Last load.right"], shown, cells)
      : empty("No run has loaded such a table."),
    pager,
  ];
}

/** @type {View} */
export async function tableView(_, __, output) {
  const query = queryOf({ table: output });
  /** @type {[Load & {changes: SchemaChange[]}, Flow[]]} */
  const [last, flows] = await Promise.all([call(`tables${query}`), call(`lineage${query}`)]);
  const versions = [...Map.groupBy(last.changes, (change) => change.load?.version).values()].reverse();
  const columns = [...new Map(last.changes.map((change) => [change.name, change])).values()];
  /** @param {SchemaChange[]} changes */
  const history = (changes) => {
    const { load } = changes[0];
    return [
      load?.version ?? "Earlier",
      load && runLink(load),
      changes.map(({ name }) => h("code.added", {}, `+ ${name}`)),
    ];
  };
  /** @param {SchemaChange} column */
  const cells = (column) => [
    column.name,
    column.data_type,
    column.sources.map((path) => h("code", {}, path)),
    column.load?.version,
  ];
  return [
    heading(last.label),
    facts({
      Version: String(last.version),
      "Last load": runLink(last),
      Job: jobLink(last.job),
      Place: h("code", {}, output),
    }),
    section("Lineage", graph(flows, output)),
    section("Schema history", table(["Version", "When", "Change.long"], versions, history)),
    section("Columns", table(["Column", "Type", "From.wide", "Since version.right"], columns, cells)),
  ];
}

/** @type {View} */
export async function lineageView(query) {
  const [flows, pager] = paged(query, /** @type {Flow[]} */ (await call("lineage")), (flow) =>
    Object.values(flow).join("\n"),
  );
  return [
    heading("Lineage", search(query, "the graph")),
    flows.length ? graph(flows) : empty("No run has loaded such a table."),
    pager,
  ];
}
