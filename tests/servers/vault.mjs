// A server whose tools change, on version 1 of the official TypeScript SDK. With a port it serves HTTP, else stdio.
// It does not declare `listChanged`, and over HTTP the SDK sends the notification on the GET stream.
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { createRequire } from 'node:module';

const require = createRequire(new URL('../../.tools/node/', import.meta.url));
const { Server } = require('@modelcontextprotocol/sdk/server/index.js');
const { StdioServerTransport } = require('@modelcontextprotocol/sdk/server/stdio.js');
const { StreamableHTTPServerTransport } = require('@modelcontextprotocol/sdk/server/streamableHttp.js');
const { CallToolRequestSchema, ListToolsRequestSchema } = require('@modelcontextprotocol/sdk/types.js');

const inputSchema = { type: 'object', properties: {} };
const outputSchema = { type: 'object', properties: { grams: { type: 'number' } } };
const says = (text) => ({ content: [{ type: 'text', text }] });

function vault() {
  const options = { capabilities: { tools: {} }, instructions: 'Unlock the vault first.' };
  const server = new Server({ name: 'vault', version: '1' }, options);
  const tools = [
    { name: 'unlock', inputSchema },
    { name: 'weigh', inputSchema, outputSchema },
    { name: 'label', inputSchema: null },
    { name: 'crash', inputSchema },
  ];
  const actions = {
    async unlock() {
      tools.push({ name: 'take', inputSchema });
      await server.sendToolListChanged();
      return says('open');
    },
    take: () => says('gold'),
    weigh: () => ({ ...says('heavy'), structuredContent: { grams: 'heavy' } }),
    label: () => says('cut off: 💰'.slice(0, -1)),
    crash: () =>
      new Promise(() =>
        setImmediate(() => {
          throw new Error('the hinge broke');
        }),
      ),
  };
  server.setRequestHandler(ListToolsRequestSchema, () => ({ tools }));
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => actions[params.name]());
  return server;
}

const sessions = new Map();

async function handle(request, response) {
  let transport = sessions.get(request.headers['mcp-session-id']);
  if (!transport) {
    const onsessioninitialized = (id) => sessions.set(id, transport);
    transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
    await vault().connect(transport);
  }
  await transport.handleRequest(request, response);
}

const [port] = process.argv.slice(2);
if (port) {
  createServer(handle).listen(port, '127.0.0.1', () => console.log('running on', port));
} else {
  await vault().connect(new StdioServerTransport());
}
