import { Group, SimpleGrid, Text, Title } from "@mantine/core";
import { useDocumentTitle } from "@mantine/hooks";
import type { ReactNode } from "react";
import { useProductName } from "../shell/Brand";
import { Hint } from "./Hint";

interface Props {
  title: string;
  hint?: ReactNode;
  badge?: ReactNode;
  actions?: ReactNode;
  /** Makes the page fill the window's height, so that its panels scroll independently. */
  fullHeight?: boolean;
  children: ReactNode;
}

export function Page({ title, hint, badge, actions, fullHeight, children }: Props) {
  useDocumentTitle(`${title} · ${useProductName()}`);
  return (
    <div className="page" data-fills={fullHeight}>
      <Group justify="space-between">
        <div style={{ flex: "1 1 280px", minWidth: 0 }}>
          <Group gap="sm" wrap="nowrap">
            <Title fz={22} className="clipped">
              {title}
            </Title>
            {badge}
          </Group>
          {hint && (
            <Text c="dimmed" mt={2}>
              {hint}
            </Text>
          )}
        </div>
        <Group gap="xs" maw="100%">
          {actions}
        </Group>
      </Group>
      {children}
    </div>
  );
}

export function Section({ title, actions, children }: { title: string; actions?: ReactNode; children: ReactNode }) {
  return (
    <section className="panel" aria-label={title} style={{ flex: "none" }}>
      <div className="bar" style={{ minHeight: 46 }}>
        <Title order={2} fz="sm" className="fill clipped">
          {title}
        </Title>
        {actions}
      </div>
      {children}
    </section>
  );
}

export function StatCards({ stats }: { stats: [label: string, value: string][] }) {
  return (
    <SimpleGrid cols={{ base: 2, sm: stats.length }}>
      {stats.map(([label, value]) => (
        <div key={label} className="panel" style={{ padding: "10px 14px" }}>
          <Hint>{label}</Hint>
          <Text fz={20} fw={650} truncate title={value}>
            {value}
          </Text>
        </div>
      ))}
    </SimpleGrid>
  );
}
