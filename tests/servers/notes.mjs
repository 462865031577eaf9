// A server that holds notes, on the official TypeScript SDK. With a port it serves HTTP, else stdio.
import { createServer } from 'node:http';
import { createRequire } from 'node:module';

const require = createRequire(new URL('../../.tools/node/', import.meta.url));
const { McpServer, createMcpHandler } = require('@modelcontextprotocol/server');
const { serveStdio } = require('@modelcontextprotocol/server/stdio');
const { toNodeHandler } = require('@modelcontextprotocol/node');
const { z } = require('zod');

const notes = new Map();

function notebook() {
  const server = new McpServer({ name: 'notes', version: '1.2.3' });
  const tool = (name, shape, act) =>
    server.registerTool(name, { inputSchema: z.object(shape) }, (input) => ({
      content: [{ type: 'text', text: JSON.stringify(act(input)) }],
    }));
  const id = z.number().int();
  tool('create', { id }, ({ id }) => {
    if (notes.has(id)) throw new Error('It exists already.');
    return notes.set(id, '').size;
  });
  tool('write', { id, text: z.string() }, ({ id, text }) => notes.set(id, text).size);
  tool('read', { id }, ({ id }) => ({ text: notes.get(id) }));
  tool('remove', { id }, ({ id }) => notes.delete(id));
  return server;
}

const [port] = process.argv.slice(2);
if (port) {
  createServer(toNodeHandler(createMcpHandler(notebook))).listen(port, '127.0.0.1', () => console.log('running on', port));
} else {
  serveStdio(notebook);
}
