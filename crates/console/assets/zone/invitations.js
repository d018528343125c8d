// The authority's list of invitations.

import { confirmButton } from "../admin/confirm.js";
import { invite } from "../admin/invite.js";
import { button, chip, h, heading, table } from "../dom.js";
import { date, exact } from "../format.js";
import { listCard } from "./list.js";
import { markChip } from "./words.js";

const TITLES = ["Invitation", "State", "Used", "Expires", "Gives"];

export function invitationsPage() {
  const list = listCard({
    title: "Invitations",
    route: "invitations",
    none: "No invitations yet.",
    draw: (/** @type {InvitationInfo[]} */ rows) =>
      table("All invitations", [...TITLES, h("span.unseen", "Actions")], rows.map(row)),
  });
  const about = "Whoever has an invitation's token can join, under a name of their choice.";
  const top = heading("Invitations", about, button("Invite…", invite, { look: "primary" }));
  return { title: "Invitations", element: h("div.stack", top, list.element), update: list.update };
}

/** @param {InvitationInfo} invitation */
function row({ id, state, used, uses, expires, grants, mark }) {
  const about = "Nobody else is let in by its token. Those who came stay.";
  const withdrawal = { text: "Withdraw…", title: `Withdraw ${id}`, verb: "Withdraw", about };
  return [
    h("code", id),
    h("div.chips", chip(state, state === "open" && !mark ? "good" : "neutral"), markChip(mark)),
    `${exact(used)} of ${exact(uses)}`,
    date(expires),
    grants.join(", ") || "–",
    state === "open" && confirmButton(withdrawal, { action: "withdraw_invitation", id }),
  ];
}
