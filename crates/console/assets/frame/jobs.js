// The authority's actions that no dialog waits for: those under way, and those whose outcome has yet to be seen.

import { dismiss, isWatched, report } from "../admin/act.js";
import { button, h, part, prose, view } from "../dom.js";
import { refresh } from "../forms.js";
import { banner, explanation } from "./banner.js";

const show = view(part("jobs"), (/** @type {AdminJob[]} */ jobs) => jobs.map(draw));

/** @param {AdminJob[]} jobs */
export function showJobs(jobs) {
  const unwatched = jobs.filter((job) => !isWatched(job));
  unwatched.filter((job) => !staysOnShow(job)).forEach(report);
  show(unwatched.filter(staysOnShow));
}

/** @param {AdminJob} job */
const staysOnShow = ({ state, token }) => state === "running" || state === "failed" || token !== null;

/** @param {AdminJob} job */
function draw(job) {
  const lines = job.lines.map((line) => h("p", prose(line)));
  if (job.state === "running") {
    return banner("warn", `Under way: ${job.title}`, [
      lines,
      h("p.quiet", "It is not known to be in force."),
    ]);
  }
  if (job.failure && job.state === "failed") {
    const away = button("Dismiss", () => dismiss(job).then(refresh), {
      look: "small",
      label: `Dismiss ${job.title}`,
    });
    return banner("bad", `Failed: ${job.title}`, [lines, explanation(job.failure)], away);
  }
  return banner(
    "accent",
    "An invitation is ready",
    null,
    button("Show it", () => report(job), { look: "small" }),
  );
}
