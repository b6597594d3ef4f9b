// How a source's SQL writes names and text.

import type { Connection } from "../api/queries";
import { quoted, unquoted } from "../parts/quotes";

export interface Dialect {
  nameQuote: string;
  toLiteral: (text: string) => string;
  fromLiteral: (literal: string) => string;
  /** The clause that makes a backslash escape LIKE's wildcards, if it does not by default. */
  likeEscape: string;
}

export const STANDARD: Dialect = {
  nameQuote: '"',
  toLiteral: (text) => quoted(text, "'"),
  fromLiteral: (literal) => unquoted(literal, "'"),
  likeEscape: "ESCAPE '\\'",
};

/** MySQL reads a name in double quotes as text, and a backslash as an escape unless a wildcard follows it. */
export const MYSQL: Dialect = {
  nameQuote: "`",
  toLiteral: (text) => quoted(text.replace(/\\(?![%_])/g, "\\\\"), "'"),
  fromLiteral: (literal) => unquoted(literal, "'").replaceAll("\\\\", "\\"),
  likeEscape: "",
};

export function dialectOf(source: string, connections: Connection[]) {
  const connection = connections.find(({ name, ref }) => name === source || ref === source);
  return /^(mysql|mariadb)$/i.test(connection?.properties.type ?? "") ? MYSQL : STANDARD;
}
