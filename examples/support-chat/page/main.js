// Starts the page, opens the chat that the URL names, and draws it whenever it changes.
import { account, loadAccount, signIn, signOut } from "./account.js";
import { Chat, waitsForCustomer } from "./chat.js";
import { connectComposer, showComposer } from "./composer.js";
import { byId, icon, isTouchScreen } from "./dom.js";
import { showMessages } from "./messages.js";
import { inPlainWords } from "./problems.js";
import * as service from "./service.js";
import { loadSessions, sessionOf, showSidebar, titleIsPending, titleOf } from "./sidebar.js";
import { textOf } from "./stream.js";

let chat;
let nextFrame;
let nextListing;

/** Open the chat that the URL names. A new chat is only a new id, until its first message creates it. */
function openChat() {
  if (!/^#[\w-]{1,64}$/.test(location.hash)) history.replaceState(null, "", `#${crypto.randomUUID()}`);
  chat?.close();
  chat = new Chat(location.hash.slice(1), { onChange: drawSoon, onReply });
  connectComposer(chat);
  byId("messages").replaceChildren();
  byId("sidebar").hidePopover();
  focusChat();
  refresh();
}

function refresh() {
  chat.refresh();
  refreshList();
}

const report = (problem) => chat.update({ problem });
const focusChat = () =>
  (isTouchScreen() ? byId("scroller") : byId("composer").text).focus({ preventScroll: true });

/** Read the list of chats, and go on reading it while the model is writing a title. */
async function refreshList() {
  await loadSessions().catch(report);
  clearTimeout(nextListing);
  if (titleIsPending()) nextListing = setTimeout(refreshList, 1000);
  drawSoon();
}

/** Screen readers are told of a reply once it is whole, and not word by word. */
function onReply(message) {
  const question = message?.parts.some(waitsForCustomer)
    ? " Please choose an answer in the conversation."
    : "";
  byId("announcement").textContent = message ? textOf(message) + question : "";
  refreshList();
}

function drawSoon() {
  cancelAnimationFrame(nextFrame);
  nextFrame = requestAnimationFrame(draw);
}

function draw() {
  const [scroller, focused, session] = [byId("scroller"), document.activeElement, sessionOf(chat)];
  const atTheEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  byId("title").textContent = titleOf(session);
  document.title = `${titleOf(session)} · Fernwood support`;
  byId("rename").hidden = byId("erase").hidden = !session;
  byId("welcome").hidden = chat.messages.length > 0 || chat.status === "opening";
  scroller.ariaBusy = chat.status !== "ready";
  showProblem(chat.problem);
  showSidebar(chat);
  showMessages(chat);
  showComposer(chat);
  if (atTheEnd || chat.status === "sending") scroller.scrollTop = scroller.scrollHeight;
  if (focused.checkVisibility() && !focused.disabled) return;
  const redrawn = byId(focused.id);
  redrawn?.checkVisibility() && !redrawn.disabled ? redrawn.focus() : focusChat();
}

function showProblem(problem) {
  const [words, reconnect] = byId("problem").children;
  const text = problem ? inPlainWords(problem) : "";
  if (words.textContent !== text) words.textContent = text; // a screen reader would say it again
  reconnect.hidden = problem?.code !== "offline";
}

/** Show a dialog, and do `action` if the customer says yes. */
function ask(dialog, action) {
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue === "yes" && action().then(refreshList, report);
  dialog.showModal();
}

function renameChat() {
  const [dialog, session] = [byId("rename-dialog"), sessionOf(chat)];
  const field = dialog.querySelector("input");
  field.value = session.title ?? "";
  ask(dialog, () => service.rename(session.id, field.value.trim()));
  field.select();
}

function eraseChat() {
  const session = sessionOf(chat);
  ask(byId("erase-dialog"), async () => {
    await service.erase(session.id);
    chat.draft.clear();
    location.replace("#");
  });
}

function showApp() {
  byId("customer").textContent = account.name;
  byId("initial").textContent = account.name[0];
  byId("new-chat").onclick = () => (location.hash = "");
  byId("chats").onclick = () => byId("sidebar").hidePopover();
  byId("sign-out").onclick = () => signOut().catch(report);
  byId("rename").onclick = renameChat;
  byId("erase").onclick = eraseChat;
  byId("problem").lastElementChild.onclick = refresh;
  for (const button of byId("welcome").querySelectorAll("button")) {
    button.onclick = () => {
      chat.draft.change({ text: `${chat.draft.text} ${button.textContent}`.trim() });
      chat.send();
    };
  }
  addEventListener("hashchange", openChat);
  addEventListener("online", refresh);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  byId("app").hidden = false;
  openChat();
}

function showSignIn(problem) {
  byId("sign-in-problem").textContent = problem ? inPlainWords(problem) : "";
  byId("sign-in").hidden = false;
  for (const button of byId("sign-in").querySelectorAll("button")) {
    button.onclick = () => signIn(button.value).catch(showSignIn);
  }
}

for (const button of document.querySelectorAll("[data-icon]")) button.prepend(icon(button.dataset.icon));
loadAccount().then(() => (account ? showApp() : showSignIn()), showSignIn);
