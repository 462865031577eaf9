// Starting, following and ending runs, from an empty history. With ADMIN_TOKEN, it signs in first.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { journey, site } from "./reader.mjs";

const { SIM, ADMIN_TOKEN, READ_TOKEN } = process.env;
const MARKUP = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>";
const modelCalls = async () => (await (await fetch(`${SIM}/stats`)).json()).model_calls;

await journey(async ({ page, sees, follows, presses, findsItAccessible, expectsError }) => {
  const audit = () => ADMIN_TOKEN && findsItAccessible();
  const stands = (words) => page.locator("h1 .badge", { hasText: words }).waitFor();
  const signIn = async (token) => {
    await page.getByLabel("Token").fill(token);
    await presses("Sign in");
  };
  await page.goto("/runs");
  if (ADMIN_TOKEN) {
    await expectsError(/401/, () => signIn("evf_wrong"));
    await sees("That token is not known");
    await audit();
    await signIn(` ${ADMIN_TOKEN} `);
    assert.equal(await page.evaluate(() => document.cookie), "");
  }
  assert.equal(page.url(), `${site}/runs`);
  await sees("No runs yet");

  await follows("Library");
  await audit();
  await follows("Run…");
  await page.getByLabel("Tags").fill("nightly");
  await presses("Check and estimate");
  await sees("5 jobs for 1 agent");
  await audit();
  await presses("Start the run");
  await sees("3 passed, 2 open");
  await page.goBack();
  await sees("5 jobs for 1 agent");
  await follows("Farm");
  await page.getByRole("row", { name: /anthropic:scripted-careful.*of 6,000 requests a minute.*2 at once/ }).waitFor();
  await audit();
  await follows("Overview");
  await follows("eval");
  await presses("Cancel");
  await stands("cancelled");
  await presses("Resume 2 jobs");
  await stands("running");
  await page.evaluate(() => (window.wasNotReloaded = true));
  await fetch(`${SIM}/release`, { method: "POST" });
  await stands("passed");
  assert.ok(await page.evaluate(() => window.wasNotReloaded));

  const paste = async (text) => {
    await page.getByLabel("Pasted").fill(typeof text === "string" ? text : JSON.stringify(text));
    await presses("Start the run");
  };
  await page.goto("/runs/new");
  await paste("agents: [anthropic:m]\nscenarios:\n  - id: a\n    promt: b\n");
  await sees("prompt");
  assert.match(await page.getByRole("alert").innerText(), /:4:.*promt/);
  assert.match(await page.getByLabel("Pasted").inputValue(), /^agents.*\n/);
  if (!ADMIN_TOKEN) {
    await paste({ agents: ["anthropic:m"], servers: { own: { command: "touch", args: ["ran"] } }, scenarios: [{ id: "a", prompt: "b", servers: ["own"] }] });
    await sees("which pasted text may not have");
  }
  const agent = "anthropic:scripted-careful";
  const echo = { id: "echo", mcp_servers: [{ ref: "library" }], prompt: `CALL search_catalogue ${JSON.stringify({ query: MARKUP })}\nSAY ${MARKUP}` };
  const unjudged = { id: "unjudged", prompt: "SAY yes", eval: { agent_assertions: [{ label: "any", prompt: "REPLY nonsense" }] } };
  await paste({ name: MARKUP, agents: [agent], judge: agent, scenarios: [{ ...echo, eval: { response_assertions: [{ type: "contains", value: "<b>" }] } }, unjudged] });
  await stands("failed");
  await sees("Errors by source");
  const calls = await modelCalls();
  await presses("Retry 1 errored job");
  await stands("failed");
  assert.ok((await modelCalls()) > calls);
  for (const path of ["/", "/runs", "/runs/2", "/runs/2/jobs", "/runs/2/jobs/0", "/runs/2/jobs/0/against/1/0", "/search?q=onerror"]) {
    await page.goto(path);
    await sees("<script>alert(2)");
    assert.equal(await page.locator("main img, main script").count(), 0);
  }
  await expectsError(/Content Security Policy/, () => page.addScriptTag({ content: "window.ran = true" }).catch(() => {}));
  assert.equal(await page.evaluate(() => window.ran), undefined);

  await follows("Ask");
  await page.getByLabel("Question").fill(`CALL list_runs {}\nSAY **All** passed [run 1], unlike [run 9]. ${MARKUP}`);
  await page.getByLabel("Model").fill(agent);
  await presses("Ask");
  await sees("does not exist");
  await audit();
  await page.getByLabel("Report's name").fill("last night");
  await presses("Save as a report");
  await follows("Reports");
  await audit();
  await follows("reports/last-night.md");
  await sees("<script>alert(2)");
  assert.ok((await page.locator(".prose strong").allInnerTexts()).includes("All"));

  await page.goto("/library?shelf=servers");
  await presses("List its tools");
  await sees("Finds books by title or author.");
  for (const [shelf, entry, words] of [["Servers", "servers.yaml", "/mcp"], ["Prompts", "triage", "Sort {{ticket}}"], ["Datasets", "tickets", "The site is down"]]) {
    await page.goto("/library");
    await follows(shelf);
    await follows(entry);
    await sees(words);
  }
  await audit();

  const form = `<form method=post action="${site}/runs/1/delete"><button>Win a prize</button></form>`;
  const otherSite = createServer((_, reply) => reply.setHeader("content-type", "text/html").end(form)).listen(0, "127.0.0.1").unref();
  await new Promise((resolve) => otherSite.once("listening", resolve));
  await page.goto(`http://127.0.0.1:${otherSite.address().port}/`);
  await expectsError(/403/, () => presses("Win a prize"));

  await page.goto("/runs/2");
  await follows("Delete…");
  await presses("Delete run 2");
  assert.deepEqual(await page.locator("tbody input").evaluateAll((boxes) => boxes.map((box) => box.value)), ["1"]);

  if (READ_TOKEN) {
    await presses("Sign out");
    await page.goto("/runs/1");
    await signIn(READ_TOKEN);
    await stands("passed");
    assert.equal(await page.getByRole("link", { name: "Delete…" }).count(), 0);
  }
});
