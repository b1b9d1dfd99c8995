// A page that uses the AI SDK as it comes, steered by one line of JSON for each command.
import { createInterface } from "node:readline";
import { setImmediate as afterPendingWork } from "node:timers/promises";
import * as ai from "ai";

/** The messages, as a framework would keep them. */
class State {
  status = "ready";
  messages = [];
  snapshot(message) {
    return structuredClone(message);
  }
  pushMessage(message) {
    this.messages = [...this.messages, this.snapshot(message)];
  }
  replaceMessage(index, message) {
    this.messages = this.messages.with(index, this.snapshot(message));
  }
}

let wake = () => {};
const tabs = [];

/** Wait until the condition holds and the SDK has nothing left to do without the network. */
async function until(condition) {
  for (await afterPendingWork(); !condition(); await afterPendingWork()) {
    await new Promise((resolve) => (wake = resolve));
  }
}

class Tab extends ai.AbstractChat {
  ran = [];
  actions = 0;

  /** `outputs` has the answer of each tool that the page runs by itself. */
  constructor({ api, id, token, outputs }) {
    const headers = () => ({ Authorization: `Bearer ${this.token}` });
    super({
      id,
      state: new Proxy(new State(), { set: (...change) => (wake(), Reflect.set(...change)) }),
      transport: new ai.DefaultChatTransport({ api, headers }),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat) ||
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat),
      onToolCall: ({ toolCall: { toolName: tool, toolCallId } }) => {
        this.ran.push(tool);
        if (tool in outputs) this.addToolOutput({ tool, toolCallId, output: outputs[tool] });
      },
    });
    this.token = token;
  }
}

const shown = ({ messages, status, error, ran }) => ({ messages, status, error: error?.message, ran });

const commands = {
  open({ messages, ...settings }) {
    const tab = new Tab(settings);
    tab.messages = messages;
    return tabs.push(tab) - 1;
  },
  signIn({ tab, token }) {
    tabs[tab].token = token;
  },
  start({ tab, method, argument }) {
    tabs[tab].actions++;
    tabs[tab][method](argument ?? undefined).finally(() => (tabs[tab].actions--, wake()));
  },
  async shows({ tab, text }) {
    await until(() => tabs[tab].error || JSON.stringify(tabs[tab].lastMessage).includes(text));
    return shown(tabs[tab]);
  },
  async idle({ tab }) {
    await until(() => !tabs[tab].actions && ["ready", "error"].includes(tabs[tab].status));
    return shown(tabs[tab]);
  },
  async validate({ messages }) {
    const { error } = await ai.safeValidateUIMessages({ messages });
    return error?.message;
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { command, ...given } = JSON.parse(line);
  const stuck = setTimeout(() => {
    throw new Error(`${line} never ended: ${JSON.stringify(shown(tabs[given.tab]))}`);
  }, 30_000);
  console.log(JSON.stringify((await commands[command](given)) ?? null));
  clearTimeout(stuck);
}
