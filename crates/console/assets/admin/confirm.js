// Actions that need nothing but the operator's word.

import { button, h } from "../dom.js";
import { dialog } from "../forms.js";
import { act } from "./act.js";

/**
 * A button that asks before it acts.
 * @param {{text: string, title: string, verb: string, about: string, isDangerous?: boolean}} words
 * @param {{action: string} & Record<string, unknown>} action
 */
export function confirmButton({ text, title, verb, about, isDangerous = true }, action) {
  const look = isDangerous ? "danger" : "primary";
  const ask = () => dialog({ title, verb, look }, h("p", about), (closed) => act(title, action, closed));
  return button(text, ask, { look: "small", label: title });
}
