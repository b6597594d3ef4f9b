const NUMBERS = new Intl.NumberFormat("en");

export const figure = (value: number | null | undefined) => (value == null ? "–" : NUMBERS.format(Math.round(value)));

export const counted = (count: number, noun: string) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Leaves the first word alone if it looks like the name of a column. */
export const sentence = (text: string) => text.replace(/^[a-z](?=[a-z]*(?:[ ,:]|$))/, (first) => first.toUpperCase());

/** The server's messages often start with a name, whose case must stay. */
export const headline = (text: string) => (/^(an?|the|there|this|no|cannot|left) /.test(text) ? sentence(text) : text);

export const humanised = (name: string) => sentence(name.replaceAll("_", " "));

export function duration(ms: number | null | undefined) {
  if (ms == null) return "–";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60
    ? `${minutes} min ${Math.floor(ms / 1000) % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const matches = (text: string, sought: string) => text.toLowerCase().includes(sought.trim().toLowerCase());

export function some(names: string[], most = 3) {
  const rest = names.length - most;
  return names.slice(0, most).join(", ") + (rest > 0 ? ` and ${figure(rest)} more` : "");
}
