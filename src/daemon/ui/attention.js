// What waits for a person: pending packages and skipped files.

import { call, queryOf } from "./api.js";
import { h } from "./dom.js";
import { badge, button, empty, heading, jobLink, needsAttention, quoted, section, table, when } from "./parts.js";

/** @param {Package[]} packages */
export function packageList(packages) {
  /** @param {Package} waiting */
  const cells = ({ job, number, failed_table }) => {
    const question = `Abort package ${number} of ${job}? Its commits are undone, and the next run reads its input again.`;
    return [
      jobLink(job),
      number,
      failed_table ? `${failed_table} was given up on` : badge("pending"),
      h(
        "div.tools",
        {},
        button("Retry", job, `packages/${number}/retry`),
        button("Abort", job, `packages/${number}/abort`, question),
      ),
    ];
  };
  return table(
    ["Job", "Package", "State.long", "Actions.right"],
    packages,
    cells,
    ({ job, number }) => `${job} ${number}`,
  );
}

const CAUSES_ASKED = 20;

/** @param {Job} job @returns {Promise<string | undefined>} */
async function causeOf({ job, file_error }) {
  /** @type {Run[]} */
  const [last] = await call(`runs${queryOf({ job, limit: "1" })}`);
  return (file_error ?? last?.error)?.cause;
}

/** @type {View} */
export async function attentionView(_, jobs) {
  /** @type {{job: string, resource: string, name: string}[]} */
  const skipped = await call("skipped");
  const [troubled, packages] = [jobs.filter(needsAttention), jobs.flatMap((job) => job.packages)];
  const causes = await Promise.all(troubled.slice(0, CAUSES_ASKED).map(causeOf));
  return [
    heading("Attention"),
    section(
      "Jobs",
      troubled.length
        ? table(["Job", "Health", "Cause.long", "Last success.right.wide"], troubled, (job) => [
            jobLink(job.job),
            badge(job.health),
            quoted(causes[troubled.indexOf(job)] ?? ""),
            when(job.last_success),
          ])
        : empty("Every job is well."),
    ),
    section("Pending packages", packages.length ? packageList(packages) : empty("No package is pending.")),
    section(
      "Skipped files",
      skipped.length
        ? table(["File.long", "Job", "Resource.wide"], skipped, (file) => [
            h("code", {}, file.name),
            jobLink(file.job),
            file.resource,
          ])
        : empty("No file has been skipped."),
    ),
  ];
}
