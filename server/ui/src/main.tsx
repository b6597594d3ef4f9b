import "@fontsource-variable/inter/wght.css";
import "@mantine/core/styles.css";
import "./styles.css";
import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { queryClient } from "./api/client";
import { redeemRefreshToken } from "./api/session";
import { App } from "./shell/App";
import { styleNonce } from "./theme";

// The library that stops the page from scrolling under a dialog looks for the nonce here.
Object.assign(window, { __webpack_nonce__: styleNonce });

/** Single sign-on redirects here with a refresh token or an error in the URL fragment. Returns the error, if any. */
async function finishSingleSignOn() {
  const params = new URLSearchParams(location.hash.slice(1));
  const token = params.get("sso");
  const error = params.get("sso_error");
  if (token || error) history.replaceState(null, "", location.pathname);
  if (token)
    return redeemRefreshToken(token).then(
      () => null,
      (cause: Error) => cause,
    );
  return error ? new Error(error) : null;
}

void finishSingleSignOn().then((error) =>
  createRoot(document.getElementById("root") as HTMLElement).render(
    <QueryClientProvider client={queryClient}>
      <App signOnError={error} />
    </QueryClientProvider>,
  ),
);
