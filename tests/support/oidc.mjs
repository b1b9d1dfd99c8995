// Runs oauth2-mock-server on loopback. Each line of input is a command, and gets one line of JSON in answer.
import { createInterface } from "node:readline";

const { OAuth2Server } = await import(process.argv[2]);
const server = new OAuth2Server();
let port = 0;
let newest;

const commands = {
  async start() {
    await server.start(port, "127.0.0.1");
    port = server.address().port;
    return server.issuer.url;
  },
  stop: () => server.stop(),
  async rotate(algorithm) {
    newest = (await server.issuer.keys.generate(algorithm)).kid;
  },
  token: (claims) =>
    server.issuer.buildToken({ kid: newest, scopesOrTransform: (_, payload) => Object.assign(payload, claims) }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, argument] = JSON.parse(line);
  console.log(JSON.stringify((await commands[name](argument)) ?? null));
}
process.exit();
