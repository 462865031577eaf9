// Plays evalfarm's user for one conformance scenario: writes an eval file, runs it, and signs in when told to.
// It speaks neither MCP nor OAuth itself.
import { spawn } from 'node:child_process';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const [binary, url] = process.argv.slice(2);
const scenario = process.env.MCP_CONFORMANCE_SCENARIO;
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? '{}');
const cwd = mkdtempSync(join(process.cwd(), 'scenario-'));
const env = { ...process.env, EVALFARM_HOME: join(cwd, 'home') };
const MOST_SIGN_INS = 2;

function evalfarm(...args) {
  const child = spawn(binary, args, { cwd, env });
  const output = { stdout: '', stderr: '' };
  let hasBrowsed = false;
  child.stdout.on('data', (text) => (output.stdout += text));
  child.stderr.on('data', (text) => {
    output.stderr += text;
    const address = output.stderr.match(/^(http:\/\/localhost:\S+)\n/m);
    if (address && !hasBrowsed) {
      hasBrowsed = true;
      fetch(address[1]).catch(console.error);
    }
  });
  return new Promise((resolve) => child.on('close', (code) => resolve({ code, ...output })));
}

let signIns = 0;

async function signingInWhenTold(...args) {
  for (;;) {
    const { code, stdout, stderr } = await evalfarm(...args);
    console.error(args.join(' '), stdout, stderr);
    if (code === 0) return stdout;
    const advice = (stdout + stderr).match(/`evalfarm (login [^`]+)`/);
    if (!advice || signIns++ === MOST_SIGN_INS) process.exit(code);
    const login = await evalfarm(...advice[1].split(' '));
    console.error(login.stderr);
    if (login.code !== 0) process.exit(login.code);
  }
}

function auth() {
  if (!scenario.startsWith('auth/')) return undefined;
  const client_id = scenario === 'auth/basic-cimd' ? 'https://conformance-test.local/client-metadata.json' : context.client_id;
  return { type: 'oauth_authorization_code', client_id, client_secret: context.client_secret };
}

function writeEval(calls) {
  const prompt = calls.map((call) => `CALL ${call.name} ${JSON.stringify(call.arguments)}\n`).join('') + 'SAY done';
  const scenarios = [{ id: 'conformance', servers: ['tested'], prompt }];
  const file = { agents: ['anthropic:scripted'], servers: { tested: { url, auth: auth() } }, scenarios };
  writeFileSync(join(cwd, 'eval.yaml'), JSON.stringify(file));
}

function sampleCall({ name, input_schema_json }) {
  const samples = { number: 2, integer: 2, string: 'text', boolean: true };
  const properties = Object.entries(JSON.parse(input_schema_json).properties ?? {});
  return { name, arguments: Object.fromEntries(properties.map(([key, { type }]) => [key, samples[type]])) };
}

// The suite also starts its unscored scenarios for extensions that evalfarm does not have.
if (/^auth\/(client-credentials|enterprise|dpop|wif)/.test(scenario)) process.exit(1);

writeEval([]);
const { tools } = JSON.parse(await signingInWhenTold('tools', 'tested', '--format', 'json'));
writeEval(context.toolCalls ?? tools.map(sampleCall));
await signingInWhenTold('run', '-c', 'eval.yaml');
