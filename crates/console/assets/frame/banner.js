// The box in which something shows above every page.

import { h, prose } from "../dom.js";
import { sentence } from "../format.js";

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {Content} content
 * @param {Content} [actions]
 */
export const banner = (tone, title, content, actions) =>
  h(
    `section.banner.${tone}`,
    { "aria-label": title },
    h("div", h("strong", title), content),
    h("div.actions", actions),
  );

/** @param {Failure} failure */
export const explanation = ({ cause, hint }) => [
  h("p", prose(sentence(cause))),
  hint && h("p.quiet", prose(sentence(hint))),
];
