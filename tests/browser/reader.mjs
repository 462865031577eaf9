// A person at the dashboard. Any console error, refused resource or request to another site fails the journey.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

const require = createRequire(process.env.PACKAGES + "/");
const { chromium } = require("playwright-core");
const axe = require("axe-core").source;

export const site = process.env.DASHBOARD;

export async function journey(steps) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic", "--no-proxy-server"] });
  const context = await browser.newContext({ baseURL: site, permissions: ["clipboard-read", "clipboard-write"] });
  context.setDefaultTimeout(90_000);
  const page = await context.newPage();
  const errors = [];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("dialog", (dialog) => errors.push(`a script opened a dialog: ${dialog.message()}`));
  page.on("request", (request) => /^(file:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || errors.push(request.url()));

  const audit = async (options) => {
    const { violations } = await page.evaluate((options) => axe.run({ resultTypes: ["violations"], ...options }), options);
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    assert.deepEqual(serious.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), [], page.url());
  };
  const reader = {
    page,
    sees: (text) => page.locator("main").getByText(text).filter({ visible: true }).first().waitFor(),
    async follows(name) {
      await page.getByRole("link", { name, exact: true }).first().click();
      await page.waitForLoadState();
    },
    async presses(name) {
      await page.getByRole("button", { name }).first().click();
      await page.waitForLoadState();
    },
    // Wide and light, then narrow and dark.
    async findsItAccessible() {
      await page.waitForLoadState();
      await page.evaluate(axe);
      await audit({});
      await page.setViewportSize({ width: 375, height: 800 });
      await page.emulateMedia({ colorScheme: "dark" });
      await audit({ runOnly: ["color-contrast", "scrollable-region-focusable"] });
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${page.url()} is too wide`);
      await page.setViewportSize({ width: 1280, height: 720 });
      await page.emulateMedia({ colorScheme: "light" });
    },
    // Chromium logs each page that comes with an error status.
    async expectsError(pattern, step) {
      assert.deepEqual(errors, []);
      await step();
      assert.ok(errors.length > 0 && errors.splice(0).every((error) => pattern.test(error)));
    },
  };
  try {
    if (process.env.OWNER_TOKEN) await page.goto(`/sign-in?token=${process.env.OWNER_TOKEN}`);
    await steps(reader);
    assert.deepEqual(errors, []);
  } catch (error) {
    console.log(page.url(), errors, await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}
