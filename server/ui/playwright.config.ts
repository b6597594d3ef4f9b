import { defineConfig } from "@playwright/test";
import { PHONE } from "./tests/layout";

export default defineConfig({
  testDir: "tests",
  workers: 2,
  forbidOnly: !!process.env.CI,
  reporter: "list",
  // These only end a test that hangs.
  timeout: 180_000,
  expect: { timeout: 30_000 },
  projects: [
    { name: "phone", use: { viewport: PHONE }, testMatch: "journey.spec.ts" },
    { name: "wide", use: { viewport: { width: 1440, height: 900 } } },
  ],
  use: {
    actionTimeout: 30_000,
    contextOptions: { reducedMotion: "reduce" },
    screenshot: "only-on-failure",
    launchOptions: { executablePath: process.env.VEILFLOW_CHROMIUM, args: ["--disable-gpu", "--disable-quic"] },
  },
});
