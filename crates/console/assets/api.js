// Calls to the console's server, each with the token. Every function here fails with a `Failure`.

/** Moves a token out of the address bar, into storage that only this tab and this port can read. */
export function takeToken() {
  const token = /^#token=(\w*)/.exec(location.hash)?.[1];
  if (token === undefined) return false;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", "/");
  return true;
}

/** @type {Failure} */
export const AWAY = {
  cause: "the console does not answer",
  hint: "check that `veilbus console` is still running",
  is_unanswered: true,
};

const unanswered = () => Promise.reject(AWAY);

/**
 * For a body or an answer that is not JSON, or with `keepalive` for a call that must outlive the page.
 * @param {string} route
 * @param {Blob | string} body
 * @param {{signal?: AbortSignal, keepalive?: boolean}} [options]
 */
export async function post(route, body, options) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(`/api/${route}`, { method: "POST", headers, body, ...options }).catch(
    unanswered,
  );
  if (!response.ok) throw await response.json().catch(() => AWAY);
  return response;
}

/**
 * @param {string} route
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function call(route, body, signal) {
  const response = await post(route, JSON.stringify(body ?? null), { signal });
  return response.json().catch(unanswered);
}

/**
 * Yields an empty array once the answer has begun, and then its lines of JSON, as many at a time as have come.
 * @param {string} route
 * @param {unknown} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<any[]>}
 */
export async function* stream(route, body, signal) {
  const response = await post(route, JSON.stringify(body ?? null), { signal });
  if (!response.body) throw AWAY;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  yield [];
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(unanswered);
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    yield lines.map((line) => JSON.parse(line));
  }
}

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
