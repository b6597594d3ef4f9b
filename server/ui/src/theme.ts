import { createTheme, type CSSVariablesResolver, luminance, type MantineColorsTuple, toRgba } from "@mantine/core";

export const DEFAULT_COLOUR = "#0f766e";
const MIN_CONTRAST = 5.4;

export const styleNonce = document.querySelector<HTMLElement>("meta[property=csp-nonce]")?.nonce ?? "";

/** Moves a colour towards black (0) or white (255). */
function mix(colour: string, towards: number, ratio: number) {
  const { r, g, b } = toRgba(colour);
  const channel = (value: number) =>
    Math.round(value + (towards - value) * ratio)
      .toString(16)
      .padStart(2, "0");
  return `#${[r, g, b].map(channel).join("")}`;
}

/** Builds a palette. The colour is darkened until it is readable on its tints, and white text is readable on it. */
function shades(colour: string) {
  let main = colour;
  while (1.05 / (luminance(main) + 0.05) < MIN_CONTRAST) main = mix(main, 0, 0.04);
  const tints = [0.93, 0.84, 0.68, 0.6, 0.52, 0.25].map((ratio) => mix(main, 255, ratio));
  return [...tints, main, ...[0.14, 0.28, 0.42].map((ratio) => mix(main, 0, ratio))] as unknown as MantineColorsTuple;
}

export const buildTheme = (colour: string) =>
  createTheme({
    colors: {
      brand: shades(colour),
      red: shades("#c92a2a"),
      dark: [
        "#dde2e8",
        "#b9c1cb",
        "#9aa4b1",
        "#6b7684",
        "#39424e",
        "#2c343e",
        "#222932",
        "#191f26",
        "#13181e",
        "#0e1216",
      ],
    },
    primaryColor: "brand",
    primaryShade: 6,
    fontFamily: "'Inter Variable', system-ui, sans-serif",
    defaultRadius: "md",
    cursorType: "pointer",
    respectReducedMotion: true,
    headings: { fontWeight: "650" },
    components: {
      Modal: { defaultProps: { closeButtonProps: { "aria-label": "Close" }, transitionProps: { duration: 0 } } },
      Menu: {
        defaultProps: {
          position: "bottom-end",
          shadow: "md",
          withInitialFocusPlaceholder: false,
          transitionProps: { duration: 0 },
        },
      },
      Checkbox: { defaultProps: { radius: "sm" } },
      NumberInput: { defaultProps: { hideControls: true } },
      InputWrapper: { defaultProps: { inputWrapperOrder: ["label", "input", "description", "error"] } },
      Tabs: { defaultProps: { keepMounted: false } },
      Text: { defaultProps: { size: "sm" } },
      Anchor: { defaultProps: { size: "sm" } },
    },
  });

export const readableGreys: CSSVariablesResolver = () => ({
  variables: {},
  light: {
    "--mantine-color-dimmed": "#59636e",
    "--mantine-color-placeholder": "#6b7580",
    "--mantine-color-text": "#1b232c",
  },
  dark: {
    "--mantine-color-dimmed": "#a3adb9",
    "--mantine-color-placeholder": "#929ca9",
    "--mantine-color-error": "#ffa8a8",
  },
});
