// The routes of warmprefix that the page uses. It calls them directly, with the customer's token.
import { account, renewToken } from "./account.js";
import { request } from "./problems.js";

const CHATS = "/ai-sdk/support";

/** A request that gets 401 has done nothing, so it is safe to send again with a new token. */
async function call(method, path, options) {
  const send = () =>
    request(new URL(path, account.service), {
      ...options,
      method,
      headers: { Authorization: `Bearer ${account.token}` },
    });
  try {
    return await send();
  } catch (problem) {
    if (problem.status !== 401) throw problem;
    await renewToken();
    return send();
  }
}

const read = async (path, signal) => (await call("GET", path, { signal })).json();

/** Start a reply. The service holds the history, so the newest message is all that it needs. */
export const submit = (id, message, fields, signal) =>
  call("POST", CHATS, { json: { id, messages: [message], trigger: "submit-message", ...fields }, signal });

/** The stream of the reply that is being written, from its start, or null if there is none. */
export async function resume(id, signal) {
  const response = await call("GET", `${CHATS}/${id}/stream`, { signal });
  return response.status === 204 ? null : response;
}

export const messages = (id, signal) => read(`${CHATS}/${id}/messages`, signal);
export const warm = (id, input) => call("POST", `${CHATS}/${id}/warm`, { json: { input } });
export const stop = (id) => call("POST", `${CHATS}/${id}/stop`);

/** All of the customer's chats, the most recently used first. */
export async function chats() {
  const query = new URLSearchParams({ order: "activity" });
  for (const sessions = []; ;) {
    const page = await read(`/sessions?${query}`);
    sessions.push(...page.data.filter((session) => session.chat_id));
    if (!page.next_cursor) return sessions;
    query.set("cursor", page.next_cursor);
  }
}

export const rename = (session, title) => call("PATCH", `/sessions/${session}`, { json: { title } });
export const erase = (session) => call("DELETE", `/sessions/${session}`);
export const rate = (session, turn, score) =>
  call("POST", `/sessions/${session}/turns/${turn}/feedback`, { json: { score } });

/** An attachment's bytes. Only a path on the service gets the token. */
export const file = async (url) =>
  (await (url.startsWith("/sessions/") ? call("GET", url) : fetch(url))).blob();
