// Requests to the server, and the key that they need.
import { queryText } from "./address.js";
import { make } from "./dom.js";

const VIEW_LIMIT_MS = 15_000;
const ACTION_LIMIT_MS = 600_000; // Releasing a large round takes minutes.

export const storedKey = () => sessionStorage.getItem("key") ?? "";
export const storeKey = (key) => sessionStorage.setItem("key", key.trim());

/** A failure has the reply's `status`, or none if no reply came. */
async function request(path, { headers, ...options }, read) {
  const Authorization = `Basic ${btoa(`${encodeURIComponent(storedKey())}:`)}`;
  let reply, answer;
  try {
    reply = await fetch(`page/${path}`, { ...options, headers: { ...headers, Authorization } });
    answer = await (reply.ok ? read(reply) : reply.text());
  } catch (error) {
    throw new Error(error.name === "TimeoutError" ? "The server does not answer." : "The server has stopped.");
  }
  if (!reply.ok) throw Object.assign(new Error(answer), { status: reply.status });
  return answer;
}

export function ask(view, query = {}) {
  return request(`${view}?${queryText(query)}`, { signal: AbortSignal.timeout(VIEW_LIMIT_MS) }, (reply) => reply.json());
}

export function act(action, details = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(details) };
  return request(action, { ...options, signal: AbortSignal.timeout(ACTION_LIMIT_MS) }, (reply) => reply.json());
}

/** A plain link could not carry the key. */
export async function download(view, query, name) {
  const href = URL.createObjectURL(await request(`${view}?${queryText(query)}`, {}, (reply) => reply.blob()));
  make("a", { href, download: name }).click();
  setTimeout(URL.revokeObjectURL, 60_000, href);
}
