// Handing a payload to the console's server.

import { AWAY, authorization } from "../api.js";

/** Publishes a string or a file, which the browser reads from disk as it goes. `fetch` would show no progress. */
export function publish(labels, payload, { onProgress, signal } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", "/api/outbox/message");
    request.setRequestHeader("authorization", authorization());
    request.responseType = "json";
    request.upload.onprogress = ({ loaded, total }) => onProgress?.(loaded / total);
    request.onload = () =>
      request.status === 200 ? resolve(request.response) : reject(request.response ?? AWAY);
    request.onerror = () =>
      reject({ ...AWAY, cause: "the console does not answer, or the file cannot be read" });
    request.onabort = () => reject({ cause: "you cancelled it" });
    signal?.addEventListener("abort", () => request.abort());
    request.send(new Blob([JSON.stringify(labels), "\n", payload]));
  });
}
