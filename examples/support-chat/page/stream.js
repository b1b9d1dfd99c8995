// Reads the AI SDK's UI message stream. With a build step, `useChat` does this for you.
import { connectionLost } from "./problems.js";

/** Yield the chunks of a response: each is JSON on a `data:` line, and `[DONE]` follows the last. */
export async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ;) {
    const { value, done } = await reader.read().catch(connectionLost);
    if (done) connectionLost();
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

/** Add what a chunk says to the assistant's message. Chunks that the page has no use for are ignored. */
export function applyChunk({ parts }, { type, id, delta, toolCallId, toolName, ...fields }) {
  const text = () => parts.findLast((part) => part.id === id && type.startsWith(part.type));
  const updateTool = (state, changes) => {
    const known = parts.find((part) => part.toolCallId === toolCallId);
    if (known) Object.assign(known, { state, ...changes });
    else parts.push({ type: `tool-${toolName}`, toolCallId, state, ...changes });
  };

  switch (type) {
    case "text-start":
      return parts.push({ type: "text", id, text: "", state: "streaming" });
    case "reasoning-start":
      return parts.push({ type: "reasoning", id, text: "", state: "streaming" });
    case "text-delta":
    case "reasoning-delta":
      return (text().text += delta);
    case "text-end":
    case "reasoning-end":
      return (text().state = "done");
    case "tool-input-available":
      return updateTool("input-available", fields);
    case "tool-approval-request":
      return updateTool("approval-requested", { approval: { id: fields.approvalId } });
    case "tool-output-available":
      return updateTool("output-available", fields);
    case "tool-output-error":
      return updateTool("output-error", fields);
    case "tool-output-denied":
      return updateTool("output-denied");
  }
}

export const textOf = (message) =>
  message.parts
    .filter((part) => part.type === "text")
    .map((part) => part.text)
    .join("\n\n");
