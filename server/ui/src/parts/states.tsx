// What is shown in place of a result: waiting, nothing yet, or why it failed.

import { Anchor, Button, Center, Group, Loader, Stack, Text, ThemeIcon } from "@mantine/core";
import { type Icon, IconAlertCircle, IconAlertTriangle, IconCircleCheck, IconInfoCircle } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Fault, type Problem } from "../api/session";
import { Prose } from "./Prose";
import { counted, headline, sentence } from "./words";

export type Tone = "good" | "warn" | "bad" | "info" | "plain";

const ICONS = { good: IconCircleCheck, warn: IconAlertTriangle, bad: IconAlertCircle, info: IconInfoCircle };

export function ToneIcon({ tone }: { tone: keyof typeof ICONS }) {
  const Picture = ICONS[tone];
  return <Picture size={17} color={`var(--${tone})`} style={{ flex: "none" }} aria-hidden />;
}

export function Tag({ tone = "plain", children }: { tone?: Tone; children: ReactNode }) {
  return (
    <span className="tag" data-tone={tone}>
      {children}
    </span>
  );
}

export function Notice({ tone, children }: { tone: keyof typeof ICONS; children: ReactNode }) {
  return (
    <div className="notice" data-tone={tone} role={tone === "bad" ? "alert" : "status"}>
      <ToneIcon tone={tone} />
      <div className="fill">{children}</div>
    </div>
  );
}

interface ProblemsProps {
  of: Problem[];
  most?: number;
  /** With it, a problem that has a line links to that line. */
  onShow?: (problem: Problem) => void;
}

export function Problems({ of, most = 20, onShow }: ProblemsProps) {
  if (of.length === 0) return null;
  const errorsFirst = of.toSorted((a, b) => Number(b.is_error) - Number(a.is_error));
  return (
    <Stack gap={6}>
      {errorsFirst.slice(0, most).map((problem, index) => (
        <Notice key={index} tone={problem.is_error ? "bad" : "warn"}>
          <Text fw={600}>
            <Prose of={headline(problem.message)} />
          </Text>
          <Text>
            {problem.help && <Prose of={sentence(problem.help)} />}
            {onShow && problem.line && (
              <>
                {" "}
                <Anchor component="button" c="inherit" underline="always" onClick={() => onShow(problem)}>
                  Line {problem.line}
                </Anchor>
              </>
            )}
          </Text>
        </Notice>
      ))}
      {of.length > most && <Text c="dimmed">And {counted(of.length - most, "more finding")}.</Text>}
    </Stack>
  );
}

export function Failure({ error }: { error: Error | null | undefined }) {
  if (!error) return null;
  const problems = error instanceof Fault ? error.problems : [];
  return <Problems of={problems.length ? problems : [{ is_error: true, message: error.message, help: "" }]} />;
}

export function Waiting({ label = "Loading" }: { label?: string }) {
  return (
    <Center className="fill" p="xl" role="status">
      <Loader size="sm" mr="sm" />
      <Text c="dimmed">{label}…</Text>
    </Center>
  );
}

export function Empty({
  icon: Picture,
  title,
  hint,
  children,
}: {
  icon: Icon;
  title: string;
  hint: string;
  children?: ReactNode;
}) {
  return (
    <Stack className="fill" align="center" justify="center" gap={6} px="md" py={40} ta="center">
      <ThemeIcon size={48} radius="xl" variant="light" mb={6}>
        <Picture size={26} stroke={1.6} />
      </ThemeIcon>
      <Text fw={650} size="md">
        {title}
      </Text>
      <Text c="dimmed" maw={460}>
        {hint}
      </Text>
      {children && (
        <Group mt="sm" gap="xs">
          {children}
        </Group>
      )}
    </Stack>
  );
}

export interface Query<T> {
  data: T | undefined;
  error: Error | null;
  refetch: () => unknown;
}

interface AwaitProps<T> {
  query: Query<T>;
  label?: string;
  children: (data: T) => ReactNode;
}

export function Await<T>({ query, label, children }: AwaitProps<T>) {
  if (query.data !== undefined) return children(query.data);
  if (!query.error) return <Waiting label={label} />;
  return (
    <Stack p="sm" gap="xs" className="scrolls">
      <Failure error={query.error} />
      <div>
        <Button variant="default" size="xs" onClick={() => void query.refetch()}>
          Try again
        </Button>
      </div>
    </Stack>
  );
}
