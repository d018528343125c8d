// The part of a topic's page that shows what has been published.

import { follow } from "./follow.js";
import { messages } from "./messages.js";
import { windows } from "./windows.js";

/**
 * The page calls `update` after each look at the zone, and `close` when it is left or the right to read has ended.
 * @param {TopicShape} topic
 * @returns {{element: HTMLElement, update: (log: TopicLog) => void, close: () => void}}
 */
export const reader = (topic) => follow(topic.name, topic.aggregate ? windows() : messages(topic.name));
