// The fields that each lock adds to a new topic's form.

import { h } from "../dom.js";
import { checkbox, field, input, namesIn, option, rowsPicker } from "../forms.js";

/** @typedef {{about: string, element: Content, value: () => object, hasHops: boolean}} LockFields */

/** @type {Record<string, () => LockFields>} */
export const LOCKS = { delegated, compact, attribute, aggregate };

function delegated() {
  const keys = checkbox();
  return {
    about: "The broker re-encrypts for each reader, who never holds a secret of the topic.",
    element: option("A key for each publisher, so that a grant can name whom it reads", keys),
    value: () => ({ per_publisher_keys: keys.checked }),
    hasHops: true,
  };
}

function compact() {
  const about = "For small devices and thin links. Readers are given each epoch's key.";
  return { about, element: null, value: () => ({}), hasHops: false };
}

function attribute() {
  const definitions = h("textarea", { rows: 3, required: true, spellcheck: "false" });
  const help =
    "One a line: a flag (`urgent`), a choice (`dept=cardiology,oncology`) or a range (`level=0..7`).";
  return {
    about: "Experimental. Each reader opens only the messages whose attributes meet its policy.",
    element: field("Attributes", definitions, help),
    value: () => ({ attributes: definitions.value.split("\n").filter((line) => line.trim()) }),
    hasHops: false,
  };
}

function aggregateField() {
  const name = input({ required: true });
  const low = input();
  const high = input();
  const edges = input({ placeholder: "10, 50, 100" });
  return {
    element: [
      field("Field", name),
      field("Lowest", low),
      field("Highest", high),
      field("Buckets from", edges),
    ],
    value: () => ({ name: name.value, low: low.value, high: high.value, edges: namesIn(edges) }),
  };
}

function aggregate() {
  const fields = rowsPicker(
    { legend: "The whole numbers in each reading", noun: "field", first: 1 },
    aggregateField,
  );
  const length = input({ placeholder: "1m" });
  const publishers = input({ placeholder: "3" });
  const readings = input({ placeholder: "100000" });
  const products = input();
  const variance = checkbox();
  return {
    about: "The broker sums readings, and readers get each window's totals.",
    element: [
      fields.element,
      h(
        "div.fields",
        field("Window", length),
        field("Fewest publishers", publishers),
        field("Most readings", readings),
      ),
      field("Products", products, "Sums of one field times another, such as `volts*amps`."),
      option("Also give each field's variance", variance),
    ],
    value: () => ({
      fields: fields.value(),
      window: length.value,
      min_publishers: publishers.value,
      max_readings: readings.value,
      variance: variance.checked,
      products: products.value.split(/[,;]/).filter((product) => product.trim()),
    }),
    hasHops: true,
  };
}
