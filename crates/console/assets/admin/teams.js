// The dialogs in which the authority makes a team, and puts members in one.

import { dialog, field, namesIn } from "../forms.js";
import { act } from "./act.js";
import { confirmButton } from "./confirm.js";
import { nameBox } from "./name-box.js";

/**
 * Asks for whichever of the team and its new members is not given.
 * @param {string} title
 * @param {{team?: string, member?: string}} given
 */
export function addToTeam(title, given) {
  const team = nameBox(["teams"], { required: true, value: given.team });
  const members = nameBox(["members"], { required: Boolean(given.team), value: given.member });
  const fields = [
    !given.team && field("Team", team, "It is made if it is new."),
    !given.member && field("Members", members, "They get all that the team has been granted."),
  ];
  dialog({ title, verb: "Save" }, fields, (closed) =>
    act(title, { action: "add_to_team", team: team.value.trim(), members: namesIn(members) }, closed),
  );
}

/**
 * @param {string} team With its `@`.
 * @param {string} member
 */
export function leaveButton(team, member) {
  const about = `${member} loses the rights that it has only through ${team}.`;
  const words = { text: "Remove…", title: `Remove ${member} from ${team}`, verb: "Remove", about };
  return confirmButton(words, { action: "remove_from_team", team, member });
}
