import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

export default defineConfig({
  plugins: [react()],
  // The server replaces this word in each response.
  html: { cspNonce: "__NONCE__" },
  // The content security policy allows no font from a data: URL.
  build: { assetsInlineLimit: 0, chunkSizeWarningLimit: 1000, reportCompressedSize: false },
  server: { proxy: { "/optim": "http://127.0.0.1:7725" } },
});
