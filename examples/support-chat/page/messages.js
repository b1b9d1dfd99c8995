// Draws the conversation. Each row's key holds all that its drawing depends on: see `showRows`.
import { byId, element, icon, iconButton, showRows, submitOnEnter } from "./dom.js";
import * as service from "./service.js";
import { textOf } from "./stream.js";
import { drawTool } from "./tools.js";

export function showMessages(chat) {
  const rows = chat.messages.map(({ id, role }) => [`${chat.id} ${id}`, () => element(`article.${role}`)]);
  if (chat.status === "replying")
    rows.push(["typing", () => element("div.typing", { role: "img", ariaLabel: "Writing" })]);
  const boxes = showRows(byId("messages"), rows);
  chat.messages.forEach((message, index) => showRows(boxes[index], rowsOf(chat, message)));
}

function rowsOf(chat, message) {
  const fromUser = message.role === "user";
  const isLast = message === chat.messages.at(-1);
  const speaker = ["speaker", () => element("h2.unseen", {}, fromUser ? "You said" : "Fernwood said")];
  if (chat.editing === message.id) return [speaker, ["editor", () => drawEditor(chat, message)]];

  const mayAnswer = isLast && !chat.isBusy;
  const parts = message.parts.flatMap((part, index) => {
    const key = [
      index,
      part.type,
      part.text,
      part.url?.slice(0, 200),
      part.state,
      part.toolCallId && mayAnswer,
    ].join();
    if (part.type === "text") return [[key, () => element("p.text", { dir: "auto" }, part.text)]];
    if (part.type === "reasoning") return [[key, () => drawReasoning(part)]];
    if (part.type === "file") return [[key, () => drawFile(chat, part)]];
    return part.toolCallId ? [[key, () => drawTool(chat, part, mayAnswer)]] : [];
  });
  const actions = JSON.stringify([isLast, chat.isBusy, message.metadata]);
  return [speaker, ...parts, [actions, () => drawActions(chat, message, isLast)]];
}

function drawReasoning({ text, state }) {
  const open = state === "streaming";
  return element(
    "details.reasoning",
    { open },
    element("summary", {}, open ? "Thinking…" : "Reasoning"),
    element("p", {}, text),
  );
}

const fetched = new WeakMap();

/** Fetch a chat's file once. An edit draws its message again just as the old addresses stop working. */
function fileOf(chat, url) {
  const files = fetched.get(chat) ?? fetched.set(chat, new Map()).get(chat);
  if (!files.has(url)) {
    files.set(url, service.file(url));
    files.get(url).catch(() => files.delete(url));
  }
  return files.get(url);
}

function drawFile(chat, { url, mediaType, filename }) {
  const name = filename ?? "Photo";
  const report = (problem) => chat.update({ problem });
  const withAddress = (use) => fileOf(chat, url).then((blob) => use(URL.createObjectURL(blob)), report);
  const download = (href) => {
    element("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
  };
  const button = element("button.file", {
    ariaLabel: `Download ${name}`,
    onclick: () => withAddress(download),
  });
  if (mediaType.startsWith("image/")) {
    const image = button.appendChild(
      element("img", { alt: name, onload: () => URL.revokeObjectURL(image.src) }),
    );
    withAddress((address) => (image.src = address));
  } else {
    button.append(icon("file"), element("span", {}, name));
  }
  return button;
}

function drawActions(chat, { id, role, metadata }, isLast) {
  const action = (name, label, onclick, properties) =>
    iconButton(name, label, { id: `${name} ${id}`, onclick, disabled: chat.isBusy, ...properties });
  const score = (name, label, value) =>
    action(name, label, () => chat.rate(id, value), { ariaPressed: metadata.score === value });
  const ending = { cancelled: "Stopped", failed: "Not finished" }[metadata?.status];
  return element(
    "div.actions",
    {},
    role === "user" && action("edit", "Edit", () => chat.update({ editing: id })),
    role === "assistant" && metadata?.turn_id && score("thumb-up", "Helpful", 1),
    role === "assistant" && metadata?.turn_id && score("thumb-down", "Not helpful", -1),
    isLast && metadata?.turn_id && action("regenerate", "Regenerate", () => chat.regenerate()),
    ending && element("span", {}, ending),
  );
}

function drawEditor(chat, message) {
  const cancel = () => chat.update({ editing: null });
  const box = element("textarea", {
    ariaLabel: "Edit your message",
    value: textOf(message),
    required: !message.parts.some((part) => part.type === "file"),
    onkeydown: (event) => (event.key === "Escape" ? cancel() : submitOnEnter(event)),
  });
  const onsubmit = (event) => {
    event.preventDefault();
    chat.edit(message, box.value);
  };
  queueMicrotask(() => box.focus());
  return element(
    "form.card.editor",
    { onsubmit },
    box,
    element("small", {}, "This replaces everything that follows the message."),
    element(
      "div.choices",
      {},
      element("button.primary", {}, "Save and send"),
      element("button", { type: "button", onclick: cancel }, "Cancel"),
    ),
  );
}
