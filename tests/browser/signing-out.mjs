// From the page that `serve --open` gave the browser, through signing out, and back through the history.
import assert from "node:assert/strict";
import { journey, site } from "./reader.mjs";

const modelCalls = async () => (await (await fetch(`${process.env.SIM}/stats`)).json()).model_calls;

await journey(async ({ page, sees, follows, presses }) => {
  const asksToSignIn = (tab) => tab.getByRole("heading", { name: "Sign in" }).waitFor();
  await page.goto("/runs");
  await asksToSignIn(page);
  await page.goto(process.env.OPENED, { waitUntil: "commit" });
  await page.waitForURL(`${site}/`);

  await follows("Ask");
  await page.getByLabel("Question").fill("SAY A private answer");
  await page.getByLabel("Model").fill("anthropic:scripted-careful");
  await presses("Ask");
  const answer = page.locator(".prose", { hasText: "A private answer" });
  await answer.waitFor();
  const calls = await modelCalls();
  await follows("Library");
  await page.goBack();
  await answer.waitFor();
  assert.equal(await modelCalls(), calls);

  await page.goto("/library?shelf=servers");
  await presses("List its tools");
  await sees("Finds books by title or author.");
  const otherTab = await page.context().newPage();
  await otherTab.goto("/library");

  await presses("Sign out");
  await asksToSignIn(page);
  // The tools, the servers and the answer.
  for (const before of [/replies/, /library/, /replies/]) {
    await page.goBack();
    await asksToSignIn(page);
    assert.match(page.url(), before);
  }

  // Playwright turns off the cache that keeps whole pages in memory, so this stands in for a page's return from it.
  await otherTab.evaluate(() => dispatchEvent(new PageTransitionEvent("pageshow", { persisted: true })));
  await asksToSignIn(otherTab);
});
