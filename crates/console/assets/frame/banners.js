// What shows above every page for as long as it is true: changes that are not in force, troubles, and lost access.

import { act } from "../admin/act.js";
import { call } from "../api.js";
import { button, h, part, prose, view } from "../dom.js";
import { count, date, time, topicLink, verbs } from "../format.js";
import { dialog, refresh } from "../forms.js";
import { tell, tellFailure } from "../notices.js";
import { reading } from "../zone/words.js";
import { banner, explanation } from "./banner.js";

const LOSSES_NAMED_MAX = 5;
const show = view(part("banners"), draw);
let hadUnconfirmed = false;

/** @param {ZoneStatus} status */
export function showBanners({ unconfirmed, troubles, losses, is_connected }) {
  if (unconfirmed && !is_connected) hadUnconfirmed = true;
  if (hadUnconfirmed && !unconfirmed) {
    hadUnconfirmed = false;
    tell("Every saved change is now in force.");
  }
  show(unconfirmed, troubles, losses);
}

/**
 * @param {UnconfirmedChanges | null} unconfirmed
 * @param {Trouble[]} troubles
 * @param {AccessLoss[]} losses
 */
function draw(unconfirmed, troubles, losses) {
  const others = losses.slice(LOSSES_NAMED_MAX);
  return [
    unconfirmed && changes(unconfirmed),
    troubles.map(trouble),
    losses.slice(0, LOSSES_NAMED_MAX).map(loss),
    others.length > 0 && otherLosses(others),
  ];
}

/** @param {UnconfirmedChanges} unconfirmed */
function changes({ entries, total, has_revocation, is_push_due, failure }) {
  const rest = total - entries.length;
  const content = [
    has_revocation && h("p", "Meanwhile, those who were revoked can go on as before."),
    h("ul", entries.map(change), rest > 0 && h("li", `and ${count(rest, "other")}`)),
    failure && h("p", prose(`The last try failed: ${failure.cause}`)),
    is_push_due &&
      h("p.quiet", "The console sends these by itself when the broker is back. Keep it running."),
  ];
  const all = h("a", { href: "#/audit?unconfirmed=1" }, "Show all");
  return banner(has_revocation ? "bad" : "warn", "Saved, but not yet in force", content, all);
}

/** @param {AuditEntry} entry */
function change({ action, member, topic, detail }) {
  const words = [action, member, member && topic && "on", topic].filter(Boolean).join(" ");
  return h("li", words, topic && detail && h("span.quiet", " · ", prose(detail)));
}

/** @param {Trouble} found */
function trouble(found) {
  const since = found.since && `Since ${time(found.since)}. `;
  const content = [explanation(found), h("p.quiet", since, `Who must act: ${found.actor}.`)];
  return banner(found.is_grave ? "bad" : "warn", found.title, content, remedy(found));
}

/** @param {Trouble} found */
function remedy({ remedy: offered }) {
  if (!offered) return null;
  if (offered.kind === "sync") return button("Sync…", sync, { look: "small" });
  if (offered.kind === "show_links") return h("a", { href: "#/zones" }, "Show the links");
  return h("a", { href: topicLink(offered.topic) }, "Open the topic");
}

function sync() {
  const about =
    "A sync sends every saved change, lets invitees in, re-keys links and confirms epochs. If the broker was " +
    "restored from a backup, it also signs that the later messages are lost.";
  dialog({ title: "Sync", verb: "Sync" }, h("p", about), (closed) => act("Sync", { action: "sync" }, closed));
}

/** @param {AccessLoss} lost */
function loss(lost) {
  const { topic, time: signed, ended, narrowed_to } = lost;
  const title = `Your access to ${topic} has ${signed ? "been narrowed" : "ended"}`;
  const content = [
    verbs(ended) && h("p", `You may no longer ${verbs(ended)}.`),
    narrowed_to && h("p", `You now read ${reading(narrowed_to)}.`),
    h(
      "p.quiet",
      signed
        ? `The authority signed that on ${date(signed)}.`
        : "By the broker's word, the authority has revoked your grant or deleted the topic.",
    ),
  ];
  return banner("warn", title, content, dismissButton([lost], `Dismiss the notice on ${topic}`));
}

/** @param {AccessLoss[]} losses */
function otherLosses(losses) {
  const title = `Your access to ${count(losses.length, "other topic")} has ended or been narrowed`;
  const names = h("p.names", losses.map(({ topic }) => topic).join(", "));
  return banner("warn", title, names, dismissButton(losses, "Dismiss these notices"));
}

/**
 * @param {AccessLoss[]} losses
 * @param {string} label
 */
function dismissButton(losses, label) {
  const ids = losses.map(({ topic, index, is_signed }) => ({ topic, index, is_signed }));
  const dismiss = () =>
    call("zone/dismiss", ids).then(refresh, (failure) => tellFailure(failure, "The notice will come back"));
  return button("Dismiss", dismiss, { look: "small", label });
}
