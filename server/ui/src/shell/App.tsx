import { MantineProvider } from "@mantine/core";
import { useEffect, useMemo } from "react";
import { RouterProvider } from "react-router";
import { queryClient } from "../api/client";
import { useAccount, useConfig, useConnectionTypes } from "../api/queries";
import { useIsLoggedIn } from "../api/session";
import { Await } from "../parts/states";
import { buildTheme, DEFAULT_COLOUR, readableGreys, styleNonce } from "../theme";
import { LoginForm, LoginLayout, PasswordForm } from "./Login";
import { router } from "./router";

/** Waits for the connection types. Without them, a form would treat a file target as a database and drop `encrypt`. */
function Pages() {
  return <Await query={useConnectionTypes()}>{() => <RouterProvider router={router} />}</Await>;
}

function Session() {
  return (
    <Await query={useAccount()}>
      {(account) =>
        account.must_change_password ? (
          <LoginLayout title="Choose your password" hint="You logged in with a one-time password.">
            <PasswordForm />
          </LoginLayout>
        ) : (
          <Pages />
        )
      }
    </Await>
  );
}

export function App({ signOnError }: { signOnError: Error | null }) {
  const config = useConfig();
  const { colour, logo } = config.data?.branding ?? {};
  const theme = useMemo(() => buildTheme(colour ?? DEFAULT_COLOUR), [colour]);
  const isLoggedIn = useIsLoggedIn();

  useEffect(() => {
    // Clear the cache on logout, so that the next user cannot see the previous user's data.
    if (!isLoggedIn) queryClient.removeQueries({ predicate: (query) => query.queryKey[0] !== "config" });
  }, [isLoggedIn]);
  useEffect(() => document.querySelector("link[rel=icon]")?.setAttribute("href", logo ?? "/icon.svg"), [logo]);

  return (
    <MantineProvider
      theme={theme}
      defaultColorScheme="auto"
      getStyleNonce={() => styleNonce}
      cssVariablesResolver={readableGreys}
    >
      <Await query={config}>
        {() =>
          isLoggedIn ? (
            <Session />
          ) : (
            <LoginLayout title="Log in" hint="Masked, referentially intact copies of your databases.">
              <LoginForm signOnError={signOnError} />
            </LoginLayout>
          )
        }
      </Await>
    </MantineProvider>
  );
}
