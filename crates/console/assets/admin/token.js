// Showing an invitation's token, which is stored nowhere.

import { call } from "../api.js";
import { button, h, prose } from "../dom.js";
import { field, modal } from "../forms.js";
import { tell, tellFailure } from "../notices.js";

/**
 * @param {AdminJob} job
 * @param {() => unknown} onSeen
 */
export function showToken({ token, lines, failure }, onSeen) {
  const box = h("textarea.token", { readonly: true, rows: 3 }, token);
  const copy = () =>
    navigator.clipboard.writeText(box.value).then(
      () => tell("The token is copied."),
      (cause) => tellFailure(cause, "The token was not copied"),
    );
  const steps =
    "Give each invitee this token and the zone's file. They run " +
    "`veilbus join zone.pub --name NAME --invite TOKEN`, and a sync or a key server lets them in.";
  const element = modal(
    "The invitation's token",
    h(
      "div.stack",
      lines.map((line) => h("p", prose(line))),
      failure && h("p.problem", `It does not work yet: ${failure.cause}`),
      field("Token", box, "It is shown only now. Keep it secret."),
      h("p.quiet", prose(steps)),
      h(
        "div.actions",
        zoneFileButton(),
        button("Copy the token", copy),
        button("Done", () => element.close(), { look: "primary" }),
      ),
    ),
  );
  element.addEventListener("close", onSeen);
}

/** Saves `zone.pub`, with which members make their homes. */
export function zoneFileButton() {
  async function save() {
    const file = new Blob([await call("admin/zone-file")], { type: "application/octet-stream" });
    const href = URL.createObjectURL(file);
    h("a", { href, download: "zone.pub" }).click();
    URL.revokeObjectURL(href);
  }
  return button("Save zone.pub", () =>
    save().catch((failure) => tellFailure(failure, "zone.pub was not saved")),
  );
}
