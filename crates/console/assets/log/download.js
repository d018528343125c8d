// Handing a payload to the browser's downloader, and watching it go.

import { call, pause } from "../api.js";
import { h, plain } from "../dom.js";
import { size } from "../format.js";
import { transfer } from "../notices.js";

const LOOK_MS = 250;

/**
 * @param {string} topic
 * @param {LogMessage} message
 */
export function download(topic, message) {
  // The publisher chose the name, so only its last part counts. The browser then makes that fit for its disk.
  const lastPart = plain(message.name ?? "")
    .split(/[/\\]/)
    .pop();
  const name = lastPart?.slice(-200) || `${topic}-${message.seq}`;
  return transfer(
    { title: `Downloading ${name}`, failedTitle: `${name} is incomplete` },
    async (progress) => {
      const ticket = await call("log/download", { topic, seq: message.seq });
      h("a", { href: `/download/${ticket}`, download: name }).click();
      for (;;) {
        await pause(LOOK_MS);
        const { bytes, is_whole, failure } = await call("log/progress", ticket);
        if (failure) throw failure;
        if (is_whole) return `downloaded ${name}: all ${size(bytes)} verified`;
        progress(bytes / message.size);
      }
    },
  );
}
