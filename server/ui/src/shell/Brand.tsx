import { Group, Text } from "@mantine/core";
import { useConfig } from "../api/queries";

export const useProductName = () => useConfig().data?.branding.name || "Veilflow";

export function Logo({ url, size }: { url?: string | null; size: number }) {
  if (url) return <img src={url} alt="" style={{ height: size, maxWidth: size * 4, objectFit: "contain" }} />;
  return (
    <svg viewBox="0 0 32 32" width={size} height={size} aria-hidden style={{ flex: "none" }}>
      <rect width="32" height="32" rx="8" fill="var(--mantine-color-brand-6)" />
      <g fill="none" stroke="#fff" strokeWidth="2.4" strokeLinecap="round">
        <path d="M7 10.5c6-4 12 4 18 0" />
        <path d="M7 16c6-4 12 4 18 0" opacity=".8" />
        <path d="M7 21.5c6-4 12 4 18 0" strokeDasharray=".1 4.6" />
      </g>
    </svg>
  );
}

export function Brand({ size = 28 }: { size?: number }) {
  return (
    <Group gap={10} wrap="nowrap" miw={0}>
      <Logo url={useConfig().data?.branding.logo} size={size} />
      <Text fw={700} fz={size * 0.6} truncate>
        {useProductName()}
      </Text>
    </Group>
  );
}
