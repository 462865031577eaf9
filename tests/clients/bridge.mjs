// The official TypeScript client, driven by JSON Lines: {id, method, params} in, {id, answer} and {id, progress} out.
// Arguments: the folder with node_modules, then a command with one argument, or a URL with a token.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [packages, server, extra] = process.argv.slice(2);
const sdk = (path) => createRequire(packages)(`@modelcontextprotocol/sdk/client/${path}.js`);
const say = (line) => console.log(JSON.stringify(line));

const client = new (sdk("index").Client)({ name: "tests", version: "1" });
await client.connect(
  server.startsWith("http")
    ? new (sdk("streamableHttp").StreamableHTTPClientTransport)(new URL(server), {
        requestInit: { headers: { authorization: `Bearer ${extra}` } },
      })
    : new (sdk("stdio").StdioClientTransport)({ command: server, args: [extra], env: process.env }),
);

const calls = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (method === "cancel") {
    calls.get(params).abort();
    continue;
  }
  calls.set(id, new AbortController());
  const options = { signal: calls.get(id).signal, timeout: 180_000, onprogress: (progress) => say({ id, progress }) };
  const asked = method === "callTool" ? client.callTool(params, undefined, options) : client[method](params, options);
  asked.then(
    (answer) => say({ id, answer }),
    (error) => say({ id, answer: { thrown: error.message } }),
  );
}
await client.close();
