/** A text of the server's, which has names and code between backticks. */
export function Prose({ of }: { of: string }) {
  return of.split(/`([^`]+)`/).map((part, index) => (index % 2 === 0 ? part : <code key={index}>{part}</code>));
}
