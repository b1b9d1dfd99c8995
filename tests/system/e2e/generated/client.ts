// Ordinary calls, written as a user of openapi-typescript and openapi-fetch would, with no casts on replies.
import createClient from "openapi-fetch";
import type { components, paths } from "./schema.js";

declare const process: { argv: string[] };
type TurnEvent = components["schemas"]["TurnEvent"];

const client = createClient<paths>({ baseUrl: process.argv[2] });
const said: string[] = [];

const session = await client.POST("/sessions", { body: { user: "ada" } });
const params = { path: { session_id: session.data!.id } };

const turn = await client.POST("/sessions/{session_id}/turns", { params, body: { input: "one" } });
said.push(turn.data!.text);

const keyed = await client.POST("/turns", { body: { key: "chat-1", input: [{ type: "text", text: "two" }] } });
said.push(keyed.data!.text);

const streamed = await client.POST("/sessions/{session_id}/turns", {
  params,
  body: { input: "three", stream: true },
  parseAs: "text",
});
let text = "";
for (const [, name, data] of streamed.data!.matchAll(/^event: (.*)\ndata: (.*)$/gm)) {
  const event = { event: name, data: JSON.parse(data) } as TurnEvent;
  if (event.event === "text.delta") text += event.data.text;
  if (event.event === "turn.finished") said.push(text, event.data.status);
}

const token = await client.POST("/sessions/{session_id}/tokens", { params, body: {} });
for (const headers of [{}, { Authorization: `Bearer ${token.data!.token}` }]) {
  const path = { ...params.path, turn_id: turn.data!.id };
  const read = (await client.GET("/sessions/{session_id}/turns/{turn_id}", { params: { path }, headers })).data!;
  said.push("usage" in read ? typeof read.usage.input_tokens : read.text);
}
await client.POST("/refresh", { body: { dry_run: true } });
const chat = await client.POST("/v1/chat/completions", {
  body: { model: "default", messages: [{ role: "user", content: "four" }] },
});
said.push(chat.data!.choices[0].message.content!);

// @ts-expect-error A field of the wrong type must not compile.
const refused = await client.POST("/sessions/{session_id}/turns", { params, body: { input: 5 } });
said.push(refused.error!.code);

console.log(JSON.stringify(said));
