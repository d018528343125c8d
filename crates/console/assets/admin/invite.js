// The dialog in which the authority makes an invitation.

import { h } from "../dom.js";
import { checkbox, dialog, field, input, namesIn, option, rowsPicker, select } from "../forms.js";
import { act } from "./act.js";
import { nameBox } from "./name-box.js";

function grantRow() {
  const topic = nameBox(["topics"], { required: true });
  const rights = select(["read", "publish", "publish and read"]);
  const limit = input();
  return {
    element: [field("Topic", topic), field("Rights", rights), field("Policy or fields", limit)],
    value: () => ({
      topic: topic.value.trim(),
      rights: { publish: rights.value.includes("publish"), subscribe: rights.value.includes("read") },
      limit: limit.value.trim() || null,
    }),
  };
}

export function invite() {
  const uses = input({ value: "1", required: true, inputmode: "numeric" });
  const lifetime = input({ value: "7 days", required: true });
  const teams = nameBox(["teams"]);
  const grants = rowsPicker({ legend: "What each of them may do", noun: "grant", first: 0 }, grantRow);
  const history = checkbox(true);
  const fields = [
    h("div.fields", field("How many members", uses), field("For how long", lifetime)),
    field("Teams", teams, "Each of them joins these. A team that is new is made."),
    grants.element,
    option("Include what was published before they came", history),
  ];
  dialog({ title: "Invite", verb: "Invite" }, fields, (closed) => {
    const form = {
      uses: uses.value,
      lifetime: lifetime.value,
      teams: namesIn(teams),
      grants: grants.value(),
      with_history: history.checked,
    };
    return act("Invite", { action: "invite", form }, closed);
  });
}
