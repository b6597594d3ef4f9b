import { Text, type TextProps } from "@mantine/core";
import type { ReactNode } from "react";

/** Small, grey secondary text. */
export function Hint(props: TextProps & { title?: string; children: ReactNode }) {
  return <Text size="xs" c="dimmed" {...props} />;
}
