// The customer's chats. Each is a session of the service, whose `chat_id` is the id in the page's URL.
import { byId, element, showRows } from "./dom.js";
import * as service from "./service.js";

let sessions = [];
let newestRequest;

export const sessionOf = (chat) => sessions.find((session) => session.chat_id === chat.id);
export const titleOf = (session) => session?.title ?? "New chat";
export const titleIsPending = () => sessions.some((session) => session.title_pending);

export async function loadSessions() {
  const request = (newestRequest = service.chats());
  const found = await request;
  if (request === newestRequest) sessions = found;
}

export function showSidebar(chat) {
  const rows = sessions.map((session) => {
    const isOpen = session.chat_id === chat.id;
    return [JSON.stringify([session.id, session.title, isOpen]), () => drawLink(session, isOpen)];
  });
  showRows(byId("chats"), rows);
}

function drawLink(session, isOpen) {
  const href = `#${session.chat_id}`;
  const day = new Date(session.updated_at).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  const title = element("span", { dir: "auto" }, titleOf(session));
  return element(
    "li",
    {},
    element("a", { id: href, href, ariaCurrent: isOpen ? "page" : null }, title, element("time", {}, day)),
  );
}
