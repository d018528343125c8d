// Requests for grants: a member asks, and the authority answers.

import { call } from "../api.js";
import { button, card, chip, empty, h, heading, view } from "../dom.js";
import { count, time, verbs } from "../format.js";
import { dialog, field, input, rightsPicker } from "../forms.js";
import { NO_TERMS, act, termsPicker } from "./grants.js";
import { tell } from "../notices.js";

const SHOWN_MAX = 200;
const TONES = { pending: "warn", approved: "good", denied: "bad" };

export function requestsPage({ is_authority }) {
  const list = h("div");
  let topics;
  const answers = (request) => {
    const label = (verb) => `${verb} ${request.member} on ${request.topic}`;
    const topic = () => topics.find(({ name }) => name === request.topic);
    return [
      button("Deny…", () => deny(request), { look: "small", label: label("Deny") }),
      button("Approve…", () => approve(request, topic()), { look: "small.primary", label: label("Approve") }),
    ];
  };
  const show = view(list, (requests) => {
    if (!requests) return empty("Requests wait at the broker, which does not answer.");
    if (requests.length === 0)
      return empty(is_authority ? "No request waits." : "You have asked for nothing yet.");
    const shown = (is_authority ? requests : requests.toReversed()).slice(0, SHOWN_MAX);
    const rows = shown.map((it) => row(it, is_authority ? answers(it) : chip(it.state, TONES[it.state])));
    const rest = requests.length - shown.length;
    return [
      h("ul.messages", rows),
      rest > 0 && h("p.quiet", `And ${count(rest, is_authority ? "newer request" : "older request")}.`),
    ];
  });

  function update(overview) {
    topics = overview.topics;
    show(overview.requests);
  }

  const top = is_authority
    ? heading("Requests", "Members ask for grants here, or with `veilbus request`.")
    : heading(
        "Requests",
        "The authority decides who may publish and read.",
        askButton("", { subscribe: true }),
      );
  const element = h("div.stack", top, card(is_authority ? "Waiting" : "Your requests", null, list));
  return { title: "Requests", element, update };
}

const quoted = (label, text) => text && h("p.text", h("span.quiet", `${label}: `), h("bdi", text));

function row(request, side) {
  const { member, topic, policy, note, reason } = request;
  const asks = h(
    "p",
    h("strong", member),
    ` asks to ${verbs(request)} `,
    h("strong", topic),
    h("span.quiet", ` · ${time(request.time)}`),
  );
  const words = h("div", asks, quoted("Policy", policy), quoted("Note", note), quoted("Reason", reason));
  return h("li.request", words, h("div.actions", side));
}

function approve(request, topic) {
  const terms = request.subscribe && termsPicker(topic, request.policy);
  const about = h("p", `${request.member} will be able to ${verbs(request)} ${request.topic}.`);
  dialog(
    { title: `Approve ${request.member}`, verb: "Approve" },
    [about, terms && terms.element],
    async () => {
      await act({ action: "approve", id: request.id, terms: terms ? terms.value() : NO_TERMS });
    },
  );
}

function deny({ id, member }) {
  const reason = input();
  const fields = field("Reason", reason, "Optional. The member and the broker see it.");
  dialog({ title: `Deny ${member}`, verb: "Deny", look: "danger" }, fields, () =>
    act({ action: "deny", id, reason: reason.value || null }),
  );
}

export function askButton(name, wanted) {
  return button("Ask for a grant…", () => {
    const [topic, policy, note] = [input({ value: name, required: true }), input(), input()];
    const rights = rightsPicker("Rights", wanted);
    const fields = [
      field("Topic", topic),
      rights.element,
      field("Policy", policy, "Only for reading an attribute topic: the messages that you want."),
      field("Note", note, "For whoever decides. The broker sees it."),
    ];
    dialog({ title: "Ask for a grant", verb: "Ask" }, fields, async () => {
      const wish = {
        topic: topic.value.trim(),
        rights: rights.value(),
        policy: policy.value.trim() || null,
        note: note.value,
      };
      tell(`Your request is ${await call("request", wish)}.`);
    });
  });
}
