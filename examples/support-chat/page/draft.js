// What the customer has written and not yet sent. Its text outlasts a reload.
import { account } from "./account.js";

export class Draft {
  /** The id that the message will have. If a chat's history has it, the message has arrived. */
  id = crypto.randomUUID();
  text = "";
  /** The attachments, as file parts. */
  files = [];
  #key;

  constructor(chatId) {
    this.#key = `draft ${account.customer} ${chatId}`;
    Object.assign(this, JSON.parse(sessionStorage.getItem(this.#key)));
  }

  get isEmpty() {
    return !this.text.trim() && !this.files.length;
  }

  get message() {
    return userMessage(this.id, this.text, this.files);
  }

  /** A changed draft is another message, so it gets another id. */
  change(changes) {
    Object.assign(this, changes, { id: crypto.randomUUID() });
    if (this.text) sessionStorage.setItem(this.#key, JSON.stringify({ id: this.id, text: this.text }));
    else sessionStorage.removeItem(this.#key);
  }

  clear() {
    this.change({ text: "", files: [] });
  }
}

export const userMessage = (id, text, files) => ({
  id,
  role: "user",
  parts: text.trim() ? [...files, { type: "text", text: text.trim() }] : files,
});
