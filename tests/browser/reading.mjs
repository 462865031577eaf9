// The demo's two runs: a healthy one, and one whose server counts at most 14 days.
import assert from "node:assert/strict";
import { journey } from "./reader.mjs";

await journey(async ({ page, sees, follows, presses, findsItAccessible, expectsError }) => {
  await page.goto("/");
  await sees("new regression");
  await findsItAccessible();
  await page.locator(".alarm").getByRole("link", { name: /late-fee/ }).first().click();
  await sees("They part at step 2: the same call gets another result.");
  const fault = page.locator("#first-difference .after");
  assert.match(await fault.innerText(), /get_loan/);
  assert.deepEqual(await fault.locator("mark").allInnerTexts(), ["14"]);
  await findsItAccessible();

  await page.getByRole("link", { name: /^Run 2, job/ }).click();
  assert.match(await page.locator(".checks li").first().innerText(), /failed[^]*Expected[^]*the number \d+[^]*Actual[^]*Member/);
  await page.locator(".waterfall").getByRole("link", { name: "get_loan" }).click();
  assert.match(await page.locator(".turn:target").innerText(), /Arguments[^]*"member"[^]*Result[^]*"days_overdue":14/);
  await findsItAccessible();
  await follows("Case history");
  await sees("History of late-fee/");
  assert.equal(await page.locator(".plot").first().locator("circle").count(), 2);

  await page.goto("/runs/2");
  await sees("up to two weeks");
  await sees("step 2 was the answer, not get_book");
  await findsItAccessible();
  const [download] = await Promise.all([page.waitForEvent("download"), follows("Download report")]);
  await download.saveAs("report.html");
  await follows("Cases");
  await page.getByLabel("Scenario or case").fill("author");
  await presses("Apply");
  assert.deepEqual(await page.locator(".heat td").allInnerTexts(), Array(6).fill("3/3"));
  await page.locator(".heat td a").first().click();
  await sees("The answer has every quoted phrase.");
  await presses("Copy the suggested checks");
  await sees("Copied");
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /required_tools:\s+- search_catalogue/);

  for (const [path, words] of [
    ["/runs/2/jobs?outcome=failed&agent=scripted-hasty", "called get_loan"],
    ["/runs/2/behaviour", "get_loan → get_book"],
    ["/runs/2/tools", "up to two weeks"],
    ["/trends", "tools changed"],
    ["/leaderboard", "scripted-careful"],
  ]) {
    await page.goto(path);
    await sees(words);
    await findsItAccessible();
  }
  assert.equal(await page.locator(".plot circle").count(), 2);

  await follows("Runs");
  await findsItAccessible();
  await page.getByLabel("Status").selectOption("regression");
  await presses("Apply");
  assert.match(page.url(), /status=regression/);
  assert.deepEqual(await page.locator("tbody input").evaluateAll((boxes) => boxes.map((box) => box.value)), ["2"]);
  await page.goto("/runs?tag=demo&status=regression");
  await follows("clear them all");
  for (const run of [1, 2]) await page.getByLabel(`Choose run ${run}`).check();
  await presses("Compare picked runs");
  await sees("Run 2 against run 1");
  await findsItAccessible();

  await page.keyboard.press("Tab");
  assert.equal(await page.locator(":focus").innerText(), "Skip to the content");
  await page.keyboard.press("/");
  await page.locator("input[type=search]:focus").waitFor();
  await page.keyboard.type("Middlemarch Eliot\n");
  await page.locator(".items mark").first().waitFor();
  await findsItAccessible();
  await page.locator(".items a").first().press("Enter");
  await page.waitForURL(/#line-/);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await presses("Switch theme");
  await page.goto("/");
  assert.notEqual(await background(), light);
  await expectsError(/404/, () => page.goto("/runs/99"));
  await sees("There is no run 99");

  await page.goto("/runs/1/delete");
  await presses("Delete run 1");
  await follows("Overview");
  await follows("See the comparison");
  await sees("Run 1 was deleted");
  await page.getByRole("link", { name: /late-fee/ }).first().click();
  await sees("days_overdue");

  await page.goto(`file://${process.cwd()}/report.html`);
  await sees("Run 2 against run 1");
  assert.equal(await background(), light);
  await findsItAccessible();
});
