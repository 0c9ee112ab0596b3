// Is anything wrong, and why did nothing run?

import { call, queryOf } from "./api.js";
import { packageList } from "./attention.js";
import { h, svg } from "./dom.js";
import {
  badge,
  button,
  count,
  duration,
  empty,
  facts,
  heading,
  here,
  jobLink,
  needsAttention,
  number,
  paged,
  problem,
  search,
  section,
  spelled,
  table,
  toneOf,
  when,
} from "./parts.js";
import { runList } from "./runs.js";

const BARS = 30;
/** @type {Record<string, (job: Job) => boolean>} */
const GROUPS = {
  Jobs: () => true,
  "Need attention": needsAttention,
  Running: (job) => job.state !== "idle",
  Paused: (job) => job.is_paused,
};

/** @param {Job[]} jobs @returns {Promise<Record<string, Bar[]>>} */
const chartsOf = (jobs) => call(`charts?${new URLSearchParams(jobs.map(({ job }) => ["job", job]))}`);

/** The newest run is on the right, and a bar's height is its time. @param {Bar[]} bars */
function chart(bars) {
  const longest = Math.max(...bars.map((bar) => bar.seconds)) || 1;
  const place = (/** @type {number} */ index) => ({
    x: `${((BARS - 1 - index) * 100) / BARS}%`,
    width: `${70 / BARS}%`,
    rx: 1.5,
  });
  const slot = (/** @type {unknown} */ _, /** @type {number} */ index) => {
    const bar = bars[index];
    if (!bar) return svg("rect", { class: "vacant", y: "88%", height: "12%", ...place(index) });
    const height = 20 + (80 * bar.seconds) / longest;
    const title = svg("title", {}, `${spelled(bar.status)}: ${count(bar.rows, "row")} in ${duration(bar.seconds)}`);
    const rect = svg("rect", {
      class: toneOf(bar.status),
      y: `${100 - height}%`,
      height: `${height}%`,
      ...place(index),
    });
    return svg("a", { href: `#/runs/${bar.run_id}`, tabindex: -1 }, title, rect);
  };
  const label = `${bars.filter((bar) => toneOf(bar.status) === "bad").length} of the last ${bars.length} runs failed`;
  return svg("svg", { class: "chart", role: "img", "aria-label": label }, Array.from({ length: BARS }, slot));
}

/** What it is doing, or waiting for. @param {Job} job @returns {Child} */
function outlook(job) {
  if (job.run) {
    const { done_bytes, total_bytes, started_at } = job.run;
    return [
      badge("running"),
      " ",
      total_bytes ? h("progress", { value: done_bytes, max: total_bytes }) : when(started_at),
    ];
  }
  if (job.state === "queued") return "Waits for its turn";
  if (job.is_paused) return "Paused";
  if (job.retry_at) return ["Retry ", when(job.retry_at)];
  if (job.next_tick) return ["Tick ", when(job.next_tick)];
  if (job.files_waiting) return `${count(job.files_waiting, "file")} not ready`;
  if (job.trigger.includes("watch")) return "When a file lands";
  if (job.trigger.includes("after")) return "After another job";
  return job.trigger ? "When asked" : "Once its file is mended";
}

/** @param {Job} job */
const controls = ({ job, trigger, run, is_paused }) =>
  trigger && [
    run ? button("Cancel", job, "cancel") : button("Run", job, "run"),
    is_paused ? button("Resume", job, "resume") : button("Pause", job, "pause"),
  ];

/** @type {View} */
export async function jobsView(query, jobs) {
  const group = Object.keys(GROUPS).find((name) => name === query.get("only")) ?? "Jobs";
  const sorted = jobs.filter(GROUPS[group]).sort((a, b) => +needsAttention(b) - +needsAttention(a));
  const [shown, pager] = paged(query, sorted, (job) => job.job);
  const charts = await chartsOf(shown);
  const tile = (/** @type {string} */ name) => {
    const size = jobs.filter(GROUPS[name]).length;
    const tone = GROUPS[name] === needsAttention && size ? "bad" : "plain";
    const link = { href: here({ only: name, from: null }), "aria-current": name === group };
    return h(`a.card.tile.${tone}`, link, h("span", {}, name), h("b", {}, number(size)));
  };
  /** @param {Job} job */
  const cells = (job) => [
    [h("b", {}, jobLink(job.job)), h("small", {}, job.trigger)],
    badge(job.health),
    chart(charts[job.job]),
    when(job.last_success),
    outlook(job),
    h("div.tools", {}, controls(job)),
  ];
  const titles = ["Job", "Health", "Recent runs.wide", "Last success.wide", "Next.wide", "Actions.right"];
  return [
    heading("Jobs", search(query, "jobs")),
    h("div.tiles", {}, Object.keys(GROUPS).map(tile)),
    shown.length ? table(titles, shown, cells, (job) => job.job) : empty("No job is like that."),
    pager,
  ];
}

/** @type {View} */
export async function jobView(_, jobs, name) {
  const job = jobs.find((job) => job.job === name);
  if (!job) return [heading(name), empty("There is no such job.")];
  const [charts, runs] = await Promise.all([
    chartsOf([job]),
    /** @type {Promise<Run[]>} */ (call(`runs${queryOf({ job: name })}`)),
  ]);
  const trouble = job.file_error ?? (job.failures ? runs.find((run) => run.error)?.error : null);
  return [
    heading([name, badge(job.health)], controls(job)),
    trouble && problem(trouble),
    facts({
      Trigger: job.trigger,
      Next: outlook(job),
      "Last success": when(job.last_success),
      "Last scan": job.last_scan && when(job.last_scan),
      "Failures in a row": job.failures,
      Lineage: h("a", { href: `#/lineage${queryOf({ q: name })}` }, "Show the graph"),
    }),
    job.packages.length > 0 && section("Packages", packageList(job.packages)),
    job.files_waiting > 0 &&
      section(
        `${count(job.files_waiting, "file")} left for later`,
        table(["File", "Why"], job.waiting, (file) => file),
      ),
    section("Runs", runs.length > 0 && h("div.card.large", {}, chart(charts[name])), runList(runs, false)),
    runs.length > 0 && h("p.pager", {}, h("a", { href: `#/runs${queryOf({ job: name })}` }, "All runs")),
  ];
}
