import { isEqual } from "../parts/collections";
import { ApiError } from "./session";

/**
 * Stops a form from saving over a change that was made after it was filled in. The API has no conditional update, so two
 * saves at the same instant can still overlap.
 */
export function ensureUnchanged<Item>(name: string, opened: Item, current: Item | undefined, help?: string) {
  if (isEqual(opened, current)) return;
  const message = `\`${name}\` was changed elsewhere after you opened it, so nothing was saved`;
  throw new ApiError(message, 409, [{ is_error: true, message, help: help ?? "close this form, and open it again" }]);
}
