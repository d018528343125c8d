// Requests for grants: a member asks, and the authority answers.

import { act } from "../admin/act.js";
import { termsPicker } from "../admin/grants.js";
import { call } from "../api.js";
import { button, chip, h, heading, prose } from "../dom.js";
import { time, verbs } from "../format.js";
import { dialog, field, input, rightsPicker } from "../forms.js";
import { tell, tellFailure } from "../notices.js";
import { listCard } from "./list.js";

/** @type {Record<GrantRequest["state"], Tone>} */
const TONES = { pending: "warn", approved: "good", denied: "bad", ended: "neutral" };

/** @param {Owner} owner */
export function requestsPage({ is_authority }) {
  const list = listCard({
    title: is_authority ? "Waiting" : "Your requests",
    route: "requests",
    none: is_authority ? "No request waits." : "You have asked for nothing yet.",
    unknown: "This is unknown: requests wait at the broker, which has not shown them.",
    draw: (/** @type {GrantRequest[]} */ requests) => {
      const rows = requests.map((request) =>
        row(request, is_authority ? answers(request) : outcome(request)),
      );
      return h("ul.messages", rows);
    },
  });
  const top = is_authority
    ? heading("Requests", "Members ask for grants in their consoles, or with `veilbus request`.")
    : heading(
        "Requests",
        "The authority decides who may publish and read.",
        askButton("", { subscribe: true }),
      );
  return { title: "Requests", element: h("div.stack", top, list.element), update: list.update };
}

/**
 * @param {string} label
 * @param {string | null} text
 */
const quoted = (label, text) => text && h("p.text", h("span.quiet", `${label}: `), h("bdi", text));

/**
 * @param {GrantRequest} request
 * @param {Content} side
 */
function row(request, side) {
  const { member, topic, policy, note, reason, granted, state } = request;
  const asks = h(
    "p",
    h("strong", member),
    ` ${state === "pending" ? "asks" : "asked"} to ${verbs(request)} `,
    h("strong", topic),
    h("span.quiet", ` · ${time(request.time)}`),
  );
  const words = h(
    "div",
    asks,
    revokedBefore(request),
    quoted("Asked for", policy),
    granted && h("p", h("span.quiet", "Granted: "), prose(granted)),
    quoted("Note", note),
    quoted("Reason", reason),
    state === "ended" && h("p.quiet", "It was approved, and a right has ended since."),
  );
  return h("li.request", words, h("div.actions", side));
}

/** @param {GrantRequest} request */
const revokedBefore = ({ revoked_before }) =>
  revoked_before && h("p", chip(`revoked before: could ${verbs(revoked_before)}`, "bad"));

/** @param {GrantRequest} request */
function answers(request) {
  const label = (/** @type {string} */ verb) => `${verb} ${request.member} on ${request.topic}`;
  const open = () => approve(request).catch((failure) => tellFailure(failure, label("Cannot approve")));
  return [
    button("Deny…", () => deny(request), { look: "small", label: label("Deny") }),
    button("Approve…", open, { look: "small.primary", label: label("Approve") }),
  ];
}

/** @param {GrantRequest} request */
function outcome(request) {
  const label = `Withdraw the request to ${verbs(request)} ${request.topic}`;
  async function withdraw() {
    await call("zone/withdraw", request.id);
    tell("Your request is withdrawn.");
  }
  const ask = () => dialog({ title: label, verb: "Withdraw" }, h("p", "You can ask again later."), withdraw);
  const isOnOtherTerms = request.state === "approved" && request.granted;
  return [
    isOnOtherTerms ? chip("approved on other terms", "accent") : chip(request.state, TONES[request.state]),
    request.state === "pending" && button("Withdraw…", ask, { look: "small", label }),
  ];
}

/** @param {GrantRequest} request */
async function approve(request) {
  const { id, member, topic } = request;
  /** @type {TopicEntry} */
  const { facts } = await call("zone/topic", topic);
  if (!facts) throw { cause: `the zone has no topic ${topic}` };
  const terms = request.subscribe ? termsPicker(facts, request.policy) : null;
  const fields = [
    h("p", `${member} will be able to ${verbs(request)} ${topic}.`),
    revokedBefore(request),
    terms?.element,
  ];
  dialog({ title: `Approve ${member}`, verb: "Approve" }, fields, async (closed) => {
    await act(
      `Approve ${member} on ${topic}`,
      { action: "approve", id, terms: terms?.value() ?? null },
      closed,
    );
  });
}

/** @param {GrantRequest} request */
function deny({ id, member, topic }) {
  const reason = input();
  const fields = field("Reason", reason, "Optional. The member and the broker see it.");
  dialog({ title: `Deny ${member}`, verb: "Deny", look: "danger" }, fields, (closed) =>
    act(`Deny ${member} on ${topic}`, { action: "deny", id, reason: reason.value }, closed),
  );
}

/**
 * @param {string} name
 * @param {Partial<Rights>} wanted
 */
export function askButton(name, wanted) {
  return button("Ask for a grant…", () => {
    const topic = input({ value: name, required: true, autocapitalize: "none" });
    const rights = rightsPicker("Rights", wanted);
    const policy = input();
    const note = input();
    const fields = [
      field("Topic", topic),
      rights.element,
      field("Policy", policy, "Only for reading an attribute topic: the messages that you want."),
      field("Note", note, "For whoever decides. The broker sees it."),
    ];
    dialog({ title: "Ask for a grant", verb: "Ask" }, fields, async () => {
      const request = {
        topic: topic.value.trim(),
        rights: rights.value(),
        policy: policy.value.trim() || null,
        note: note.value,
      };
      tell(`Your request is ${await call("zone/ask", request)}.`);
    });
  });
}
