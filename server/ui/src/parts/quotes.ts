// SQL-style quoting of identifiers and strings, which flow files also use.

export const quoted = (text: string, quote: string) => quote + text.replaceAll(quote, quote + quote) + quote;

export const unquoted = (text: string, quote: string) =>
  text.startsWith(quote) ? text.slice(1, -1).replaceAll(quote + quote, quote) : text;
