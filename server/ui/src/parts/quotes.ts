// SQL's way to quote a name or a text, which flows follow.

export const quoted = (text: string, quote: string) => quote + text.replaceAll(quote, quote + quote) + quote;

export const unquoted = (text: string, quote: string) =>
  text.startsWith(quote) ? text.slice(1, -1).replaceAll(quote + quote, quote) : text;
