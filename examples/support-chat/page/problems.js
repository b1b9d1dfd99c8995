// What can go wrong, and how to say it to a customer.

export class Problem extends Error {
  constructor({ code, detail, errors, status }) {
    // `detail` would also name the field at fault, which means nothing to a customer.
    super(errors?.[0]?.message ?? detail);
    Object.assign(this, { code, status });
  }
}

/** Like `fetch`, but it sends `json` as the body, and throws a Problem unless the request succeeds. */
export async function request(url, { json, headers, ...options }) {
  const body = JSON.stringify(json);
  if (body) headers = { ...headers, "Content-Type": "application/json" };
  const response = await fetch(url, { ...options, headers, body }).catch(connectionLost);
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  throw new Problem({ ...reply, status: response.status });
}

export function connectionLost() {
  throw new Problem({ code: "offline" });
}

export function inPlainWords({ code, message }) {
  switch (code) {
    case "offline":
      return "We cannot reach the shop just now. Check your connection and try again.";
    case "body_too_large":
      return "That is too much to send at once. Try a smaller file.";
    case "later_turns":
    case "turn_not_in_history":
    case "wrong_tool_results":
      return "This chat has moved on in another window, so nothing was changed. Here is the latest.";
    case "turn_has_effects":
      return "That message has already been acted on, so it cannot be changed. Please send a new one.";
    case "staff_message":
      return "One of our team has answered since, so that message cannot be changed. Please send a new one.";
    case "requires_action":
      return "Please answer the question above first.";
    case undefined:
      return "Something went wrong. Please try again.";
    default:
      // warmprefix words the rest for customers itself, such as a rate, a budget or a refused file.
      return message.replace(/^./, (letter) => letter.toUpperCase()).replace(/\.?$/, ".");
  }
}
