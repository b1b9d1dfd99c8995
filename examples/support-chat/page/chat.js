// One open chat, and what the customer can do in it. The service holds the history, so every action ends by
// reading it again: what the page shows is what a reload would show.
import { Draft, userMessage } from "./draft.js";
import { Problem } from "./problems.js";
import * as service from "./service.js";
import { applyChunk, chunksOf, textOf } from "./stream.js";

const WARM_EVERY_MS = 3000;

export class Chat {
  messages = [];
  /** "opening", "ready", "sending" until the service has taken a request, or "replying". */
  status = "opening";
  problem = null;
  /** The id of the message that is being edited. */
  editing = null;
  #requests = new AbortController();
  #warmedAt = -Infinity;

  constructor(id, { onChange, onReply }) {
    Object.assign(this, { id, draft: new Draft(id), onChange, onReply });
  }

  get isBusy() {
    return this.status === "sending" || this.status === "replying";
  }

  update(changes) {
    Object.assign(this, changes);
    this.onChange();
  }

  /** Stop listening. A reply goes on without us, and is there when the chat is opened again. */
  close() {
    this.#requests.abort();
  }

  refresh() {
    return this.#act(this.status, async () => {});
  }

  /** Have the model read the chat while the customer types. Nothing waits for this, or minds if it fails. */
  warm() {
    if (this.isBusy || performance.now() - this.#warmedAt < WARM_EVERY_MS) return;
    this.#warmedAt = performance.now();
    service.warm(this.id, this.draft.text).catch(() => {});
  }

  send() {
    const { message } = this.draft;
    return this.#act("sending", async (signal) => {
      const reply = await service.submit(this.id, message, {}, signal);
      this.draft.clear();
      this.messages.push(message);
      return reply;
    });
  }

  async edit(old, text) {
    const files = old.parts.filter((part) => part.type === "file");
    const message = userMessage(old.id, text, files);
    await this.#replaceFrom(message, { messageId: old.id });
    // A failed edit whose box has closed is not lost: its words wait in the draft.
    const stored = this.messages.find(({ id }) => id === old.id);
    if (stored && (this.editing === old.id || textOf(stored) === textOf(message))) return;
    this.draft.change({ text: `${this.draft.text}\n${text}`.trim() });
    this.onChange();
  }

  regenerate() {
    const question = this.messages.findLast((message) => message.role === "user");
    return this.#replaceFrom(question, { trigger: "regenerate-message" });
  }

  /** Record a tool's output or an approval. The reply goes on once nothing else waits for the customer. */
  answer(toolCallId, answer) {
    const message = this.messages.at(-1);
    const call = message.parts.find((part) => part.toolCallId === toolCallId);
    Object.assign(call, answer);
    if (message.parts.some(waitsForCustomer)) return this.onChange();
    return this.#act("sending", (signal) =>
      service.submit(this.id, message, { messageId: message.id }, signal),
    );
  }

  stop() {
    return service.stop(this.id).catch((problem) => this.update({ problem }));
  }

  async rate(messageId, score) {
    const { metadata } = this.messages.find(({ id }) => id === messageId);
    try {
      await service.rate(metadata.session_id, metadata.turn_id, score);
      metadata.score = score;
      this.update({ problem: null });
    } catch (problem) {
      this.update({ problem });
    }
  }

  /** Ask a question again. That removes what followed it, so this window must be showing all of that. */
  #replaceFrom(question, fields) {
    return this.#act("sending", async (signal) => {
      const stored = await service.messages(this.id, signal);
      if (stored.at(-1)?.id !== this.messages.at(-1).id) throw new Problem({ code: "later_turns" });
      const reply = await service.submit(this.id, question, fields, signal);
      const index = this.messages.findIndex(({ id }) => id === question.id);
      this.messages.splice(index, Infinity, question);
      if (this.editing === question.id) this.editing = null;
      return reply;
    });
  }

  /** Run `start`, follow the reply that it returns, and catch up with the service whatever became of that. */
  async #act(status, start) {
    if (this.isBusy) return;
    this.#requests.abort();
    const { signal } = (this.#requests = new AbortController());
    const report = (problem) => signal.aborted || (this.problem ??= problem);
    this.update({ status, problem: null });
    const reply = await start(signal).catch(report);
    // A stream that breaks is no problem yet, since catching up resumes it.
    if (reply instanceof Response) await this.#follow(reply).catch(() => {});
    await this.#catchUp(signal).catch(report);
    if (!signal.aborted) this.update({ status: "ready" });
  }

  async #catchUp(signal) {
    for (;;) {
      this.messages = await service.messages(this.id, signal);
      if (this.messages.some(({ id }) => id === this.draft.id)) {
        this.draft.clear(); // it did arrive, though a reload or a lost connection hid that
        this.problem = null;
      }
      const reply = await service.resume(this.id, signal);
      if (!reply) break;
      await this.#follow(reply, { replayed: true });
    }
    const failure = this.messages.at(-1)?.metadata?.error;
    if (failure) throw new Problem(failure);
  }

  async #follow(reply, { replayed = false } = {}) {
    let message;
    this.update({ status: "replying" });
    for await (const chunk of chunksOf(reply)) {
      if (chunk.type === "start") {
        message = this.messages.find(({ id }) => id === chunk.messageId);
        if (!message) this.messages.push((message = { id: chunk.messageId, role: "assistant", parts: [] }));
        if (replayed) message.parts = [];
      } else if (chunk.type === "error") {
        this.problem = new Problem({ code: "failed", detail: chunk.errorText });
      } else if (message) {
        applyChunk(message, chunk);
      }
      this.onChange();
    }
    this.onReply(message);
  }
}

export const waitsForCustomer = (part) =>
  part.state === "approval-requested" || (part.state === "input-available" && !part.providerExecuted);
