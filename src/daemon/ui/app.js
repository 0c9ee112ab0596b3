// Shows the view that the URL names, and keeps it fresh.

import { call, Refusal } from "./api.js";
import { attentionView } from "./attention.js";
import { h, patchChildren } from "./dom.js";
import { jobsView, jobView } from "./jobs.js";
import { empty, heading, here, needsAttention } from "./parts.js";
import { runsView, runView } from "./runs.js";
import { lineageView, tablesView, tableView } from "./tables.js";

const REFRESH_MILLIS = 2000;
/** The view of all, and that of one. @type {Record<string, View[]>} */
const VIEWS = {
  jobs: [jobsView, jobView],
  runs: [runsView, runView],
  tables: [tablesView, tableView],
  lineage: [lineageView],
  attention: [attentionView],
};
const [main, nav, toast] = ["main", "nav", "output"].map(
  (tag) => /** @type {HTMLElement} */ (document.querySelector(tag)),
);
let [turn, timer, toastTimer, shownPath] = [0, 0, 0, ""];

/** @param {string} text */
function say(text, millis = 6000) {
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), millis);
}

/** @param {string} current @param {Job[]} jobs */
function links(current, jobs) {
  const troubled = jobs.filter(needsAttention).length;
  const link = (/** @type {string} */ name) =>
    h(
      "a",
      { href: `#/${name}`, "aria-current": name === current && "page" },
      name,
      name === "attention" && troubled > 0 && h("b", {}, troubled),
    );
  return h("nav", {}, Object.keys(VIEWS).map(link));
}

const signIn = () => [
  heading("Sign in"),
  h(
    "form.card.tools",
    {},
    h("input", { type: "password", name: "token", "aria-label": "API token", placeholder: "API token" }),
    h("button", {}, "Open"),
  ),
];

async function render() {
  const own = ++turn;
  clearTimeout(timer);
  const [path, query] = location.hash.split("?");
  const [, part, id] = path.split("/");
  const name = Object.hasOwn(VIEWS, part) ? part : "jobs";
  /** @type {Child} */
  let content;
  try {
    /** @type {Job[]} */
    const jobs = await call("jobs");
    patchChildren(nav, links(name, jobs));
    const view = (id && VIEWS[name][1]) || VIEWS[name][0];
    content = await view(new URLSearchParams(query), jobs, decodeURIComponent(id ?? ""));
  } catch (error) {
    if (error instanceof Refusal) content = error.status === 401 ? signIn() : empty(error.message);
    else say("The daemon does not answer. What you see may be out of date.", 2 * REFRESH_MILLIS);
  }
  if (own !== turn) return;
  if (content) show(content, path);
  timer = setTimeout(() => document.hidden || render(), REFRESH_MILLIS);
}

/** @param {Child} content @param {string} path */
function show(content, path) {
  if (path !== shownPath) {
    shownPath = path;
    main.replaceChildren();
    main.focus({ preventScroll: true });
  }
  patchChildren(main, h("main", {}, content));
  const title = [...(main.querySelector("h1")?.childNodes ?? [])].map((part) => part.textContent);
  document.title = [title.join(" "), "freshet"].filter(Boolean).join(" · ");
}

main.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement && target.dataset.post)) return;
  if (target.dataset.confirm && !confirm(target.dataset.confirm)) return;
  const label = target.ariaLabel;
  try {
    /** @type {{notes?: string[]}} */
    const reply = await call(target.dataset.post, "POST");
    say(reply.notes?.join(" ") ?? `${label}: accepted`);
  } catch (error) {
    say(`${label}: ${error instanceof Refusal ? error.message : "the daemon does not answer"}`, 15000);
  }
  render();
});

main.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.type === "search")
    location.replace(here({ q: target.value, from: null }));
});

main.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", main.querySelector("input")?.value.trim() ?? "");
  render();
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  main.querySelector("input")?.focus();
});

addEventListener("hashchange", render);
document.addEventListener("visibilitychange", render);
render();
