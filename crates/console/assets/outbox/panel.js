// The outbox, which shows above every page.

/**
 * Draws the outbox in `element`, and keeps it up to date.
 * @param {HTMLElement} element
 */
export function showOutbox(element) {
  element.replaceChildren();
}
