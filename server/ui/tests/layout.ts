export const PHONE = { width: 390, height: 844 };

/** Runs in the browser. Lists the controls that are cut off at a side, and the words that are broken across lines. */
export function layoutFaults() {
  const faults: string[] = [];
  const root = [...document.querySelectorAll("[aria-modal=true]")].at(-1) ?? document.body;
  // Grids of data scroll sideways, diagrams are panned, and a phone's navigation is parked off the screen.
  const isExempt = (element: Element) =>
    !element.checkVisibility() || element.closest("[role=table], .react-flow, nav, .cm-editor");
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");

  for (const control of root.querySelectorAll("button, a, input, select, textarea")) {
    const { left, right, width } = control.getBoundingClientRect();
    if (isExempt(control) || width === 0) continue;
    const frame = control.closest(".panel, [aria-modal=true]")?.getBoundingClientRect();
    if (left < Math.max(0, frame?.left ?? 0) - 1 || right > Math.min(innerWidth, frame?.right ?? innerWidth) + 1)
      faults.push(`cut off: ${control.ariaLabel ?? control.textContent}`);
  }

  const texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  for (let text = texts.nextNode(); text; text = texts.nextNode()) {
    if (!text.parentElement || isExempt(text.parentElement)) continue;
    for (const word of (text.textContent ?? "").matchAll(/(?<!\S)\w{2,16}(?!\S)/g)) {
      const range = new Range();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((line) => line.top)).size > 1) faults.push(`broken: ${word[0]}`);
    }
  }
  return faults;
}
