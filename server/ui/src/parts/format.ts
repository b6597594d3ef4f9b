const NUMBER_FORMAT = new Intl.NumberFormat("en");
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, {
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
  timeZoneName: "short",
});

/** Formats a time in the browser's zone, and names that zone. */
export const formatTime = (at: string) => TIME_FORMAT.format(new Date(at));

export const formatNumber = (value: number | null | undefined) =>
  value == null ? "–" : NUMBER_FORMAT.format(Math.round(value));

export const formatCount = (count: number, noun: string) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Capitalises the first word, unless it looks like a column name. */
export const capitalise = (text: string) => text.replace(/^[a-z](?=[a-z]*(?:[ ,:]|$))/, (first) => first.toUpperCase());

/** Capitalises only common opening words, because server messages often start with a case-sensitive name. */
export const capitaliseMessage = (text: string) =>
  /^(an?|the|there|this|no|cannot|left) /.test(text) ? capitalise(text) : text;

export const humanise = (name: string) => capitalise(name.replaceAll("_", " "));

export function formatDuration(ms: number | null | undefined) {
  if (ms == null) return "–";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60
    ? `${minutes} min ${Math.floor(ms / 1000) % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const matchesSearch = (text: string, searchText: string) =>
  text.toLowerCase().includes(searchText.trim().toLowerCase());

export function formatList(names: string[], maxShown = 3) {
  const rest = names.length - maxShown;
  return names.slice(0, maxShown).join(", ") + (rest > 0 ? ` and ${formatNumber(rest)} more` : "");
}
