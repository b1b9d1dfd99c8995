// The page talks to warmprefix directly, with a token that opens one session.
const [log, problem, composer] = ["log", "problem", "composer"].map((id) => document.getElementById(id));
let chat;

async function openChat(query = "") {
  const response = await fetch(`/chat${query}`, { method: "POST" });
  if (!response.ok) throw new Error("The chat could not be opened.");
  chat = await response.json();
}

async function call(path, body, { mayRenew = true } = {}) {
  const response = await fetch(new URL(path, chat.service), {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${chat.token}` },
    body: body && JSON.stringify(body),
  });
  if (response.status === 401 && mayRenew) return openChat().then(() => call(path, body, { mayRenew: false }));
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

const inSession = (path, body) => call(`/sessions/${chat.session}${path}`, body);
const read = async (path) => (await inSession(path)).json();

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const blocks = (rest + piece.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/^event: (.*)\ndata: (.*)$/m) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}

/** Send a turn, and write its reply as it comes. */
async function take(path, body) {
  const reply = bubble("assistant", "");
  for await (const [name, data] of eventsOf(await inSession(path, { ...body, stream: true }))) {
    if (name === "text.delta") reply.append(data.text);
    log.scrollTop = log.scrollHeight;
    if (name !== "turn.finished") continue;
    if (data.error) throw new Error(data.error.detail);
    return;
  }
  throw new Error("The connection broke. Reload the page to see the reply.");
}

/** The service holds the whole chat, so the page draws what it is told and keeps nothing. */
async function draw() {
  const [session, messages, turns] = await Promise.all(["", "/messages?order=desc", "/turns?order=desc"].map(read));
  const scores = new Map(turns.data.map((turn) => [turn.id, turn.feedback?.score]));
  log.replaceChildren();
  for (const message of messages.data.reverse()) {
    if (message.role === "tool" || !(message.text || message.attachments.length)) continue;
    const files = message.attachments.filter((file) => file.url);
    const buttons = files.map((file) => button(file.name ?? "Image", () => download(file)));
    if (message.role === "assistant" && message.turn_id) {
      const turn = `/turns/${message.turn_id}`;
      for (const [label, score] of [["Helpful", 1], ["Not helpful", -1]]) {
        buttons.push(button(label, () => inSession(`${turn}/feedback`, { score })));
        buttons.at(-1).ariaPressed = scores.get(message.turn_id) === score;
      }
      if (message === messages.data.at(-1)) buttons.push(button("Regenerate", () => regenerate(turn)));
    }
    bubble(message.role, message.text, buttons);
  }
  if (session.approvals.length) askAbout(session.approvals);
  log.scrollTop = log.scrollHeight;
}

function regenerate(turn) {
  [...log.querySelectorAll(".assistant")].at(-1).remove();
  return take(`${turn}/regenerate`, {});
}

function askAbout(calls) {
  const decide = (approved) => () => take("/turns", { approvals: calls.map(({ id }) => ({ id, approved })) });
  const question = calls.map((each) => `Refund order ${JSON.parse(each.arguments).order}?`).join("\n");
  bubble("approval", question, [button("Approve", decide(true), "primary"), button("Deny", decide(false))]);
}

async function download(file) {
  const href = URL.createObjectURL(await (await call(file.url)).blob());
  element("a", { href, download: file.name ?? "image" }).click();
  URL.revokeObjectURL(href);
}

async function partOf(file) {
  const url = await new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result) });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
  return file.type.startsWith("image/") ? { type: "image", url } : { type: "document", url, name: file.name };
}

/** Do one thing at a time, say if it failed, and then show the chat as it stands. */
async function act(action) {
  const fields = composer.firstElementChild;
  const report = (error) => (problem.textContent ||= error.message);
  problem.textContent = "";
  fields.disabled = log.inert = true;
  await action().catch(report);
  await draw().catch(report);
  fields.disabled = log.inert = false;
  composer.message.focus();
}

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const button = (textContent, action, className = "") =>
  element("button", { textContent, className, onclick: () => act(action) });

function bubble(className, textContent, buttons = []) {
  const box = log.appendChild(element("div", { className, textContent }));
  if (buttons.length) box.appendChild(element("div", { className: "actions" })).append(...buttons);
  return box;
}

composer.onsubmit = (event) => {
  event.preventDefault();
  const [text, files] = [composer.message.value, [...composer.file.files]];
  if (!text.trim() && !files.length) return;
  act(async () => {
    bubble("user", text);
    await take("/turns", { input: [{ type: "text", text }, ...(await Promise.all(files.map(partOf)))] });
    composer.reset();
  });
};
document.getElementById("new").onclick = () => act(() => openChat("?new=true"));
act(openChat);
