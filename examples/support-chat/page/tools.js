// A card for each tool. The shop runs `refund` once the customer agrees, and the page runs `pick_date`.
import { waitsForCustomer } from "./chat.js";
import { element, icon } from "./dom.js";

const CARDS = { refund: drawRefund, pick_date: drawDatePicker };

export function drawTool(chat, part, mayAnswer) {
  const draw = CARDS[part.toolName ?? part.type.slice("tool-".length)];
  const answer =
    mayAnswer && waitsForCustomer(part) ? (answer) => chat.answer(part.toolCallId, answer) : null;
  return draw ? draw(part, answer) : element("div", { hidden: true });
}

function drawRefund({ input, state, approval }, answer) {
  const order = `order ${input?.order}`;
  if (state === "output-available") return note("check", `Refunded ${order}`);
  if (state === "output-denied") return note("close", `You did not approve the refund of ${order}`);
  if (state === "output-error") return note("close", `The refund of ${order} was not completed`);
  if (!answer) return note("refund", `Refund of ${order}`);

  const decide = (approved) => () =>
    answer({ state: "approval-responded", approval: { id: approval.id, approved } });
  const terms = element("p", {}, "The full amount goes back to the card that you paid with.");
  return question(
    "refund",
    `Refund ${order}?`,
    terms,
    ["Approve refund", decide(true)],
    ["Decline", decide(false)],
  );
}

function drawDatePicker({ input, state, output }, answer) {
  if (state === "output-available") {
    return note(
      "calendar",
      `You chose ${new Date(`${output}T00:00`).toLocaleDateString("en-GB", { dateStyle: "full" })}`,
    );
  }
  if (!answer) return note("calendar", state === "output-error" ? "No day chosen" : "Day of collection");

  const min = input?.earliest ?? "";
  const day = element("input", {
    type: "date",
    ariaLabel: "Day",
    required: true,
    min,
    max: "9999-12-31",
    value: min,
  });
  const confirm = () => answer({ state: "output-available", output: day.value });
  const skip = () => answer({ state: "output-error", errorText: "The customer chose no day." });
  return question("calendar", "Which day suits you?", day, ["Confirm day", confirm], ["Not now", skip]);
}

const note = (symbol, text) => element("p.note", {}, icon(symbol), text);

function question(symbol, heading, content, [yes, accept], [no, decline]) {
  const onsubmit = (event) => {
    event.preventDefault();
    accept();
  };
  return element(
    "form.card",
    { ariaLabel: heading, onsubmit },
    element("h3", {}, icon(symbol), heading),
    content,
    element(
      "div.choices",
      {},
      element("button.primary", {}, yes),
      element("button", { type: "button", onclick: decline }, no),
    ),
  );
}
