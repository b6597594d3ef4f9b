import { useSyncExternalStore } from "react";
import type { components } from "./schema";

export const BASE = "/optim/v1";
const STORAGE_KEY = "veilflow-session";

export type Problem = components["schemas"]["Problem"];

interface Tokens {
  access_token: string;
  refresh_token: string;
}

export class ApiError extends Error {
  constructor(
    message: string,
    readonly status: number,
    readonly problems: Problem[],
  ) {
    super(message);
  }
}

const storedTokens = () => JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "null") as Tokens | null;

export function setTokens(tokens: Tokens | null) {
  if (tokens) localStorage.setItem(STORAGE_KEY, JSON.stringify(tokens));
  else localStorage.removeItem(STORAGE_KEY);
  // The browser fires `storage` only in other tabs, so fire it in this tab too.
  dispatchEvent(new Event("storage"));
}

function onStorage(listener: () => void) {
  addEventListener("storage", listener);
  return () => removeEventListener("storage", listener);
}

export const useIsLoggedIn = () => useSyncExternalStore(onStorage, () => storedTokens() !== null);

async function send(request: Request) {
  try {
    return await fetch(request);
  } catch (cause) {
    if (request.signal.aborted) throw cause;
    const message = "the server is not responding";
    throw new ApiError(message, 0, [
      { is_error: true, message, help: "check that it is running, and check your network connection" },
    ]);
  }
}

async function ensureOk(response: Response) {
  if (response.ok) return response;
  const body = (await response.json().catch(() => ({}))) as { message?: string; errors?: Problem[] };
  throw new ApiError(
    body.message ?? `the server returned status ${response.status}`,
    response.status,
    body.errors ?? [],
  );
}

const postForm = async (path: string, fields: Record<string, string>) =>
  ensureOk(await send(new Request(BASE + path, { method: "POST", body: new URLSearchParams(fields) })));

async function storeTokensFrom(response: Response) {
  setTokens(((await response.json()) as { requestObj: Tokens }).requestObj);
}

export const logIn = async (username: string, password: string) =>
  storeTokensFrom(await postForm("/auth/token", { username, password }));

export const redeemRefreshToken = async (refresh_token: string) =>
  storeTokensFrom(await postForm("/auth/token/refresh", { refresh_token }));

export async function logOut() {
  try {
    await postForm("/auth/logout", { refresh_token: storedTokens()?.refresh_token ?? "" });
  } finally {
    sessionStorage.clear();
    setTokens(null);
  }
}

let renewal: Promise<unknown> | undefined;

/** A refresh token is single-use, so renewal is serialised across requests and tabs, and only the first redeems it. */
function renew(expired: Tokens) {
  const refresh = async () => {
    if (storedTokens()?.refresh_token !== expired.refresh_token) return;
    await redeemRefreshToken(expired.refresh_token).catch((cause: unknown) => {
      if (cause instanceof ApiError && cause.status === 401) setTokens(null);
      else throw cause;
    });
  };
  // The Web Locks API is only available over HTTPS and on loopback addresses.
  renewal ??= (isSecureContext ? navigator.locks.request(STORAGE_KEY, refresh) : refresh()).finally(() => {
    renewal = undefined;
  });
  return renewal;
}

/** Sends the request with the access token, renewing the token on a 401. Throws an `ApiError` if the request fails. */
export async function authorisedFetch(request: Request) {
  const attempt = (tokens: Tokens | null) => {
    const copy = request.clone();
    if (tokens) copy.headers.set("Authorization", `Bearer ${tokens.access_token}`);
    return send(copy);
  };
  const tokens = storedTokens();
  const response = await attempt(tokens);
  if (response.status !== 401 || !tokens) return ensureOk(response);
  await renew(tokens);
  return ensureOk(storedTokens() ? await attempt(storedTokens()) : response);
}
