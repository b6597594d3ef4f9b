// Components for status: tags, notices, and the loading, empty and error states.

import { Anchor, Button, Center, Group, Loader, Stack, Text, ThemeIcon } from "@mantine/core";
import { type Icon, IconAlertCircle, IconAlertTriangle, IconCircleCheck, IconInfoCircle } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { ApiError, type Problem } from "../api/session";
import { capitalise, capitaliseMessage, formatCount } from "./format";
import { ServerText } from "./ServerText";

export type Tone = "good" | "warn" | "bad" | "info" | "neutral";

const ICONS = { good: IconCircleCheck, warn: IconAlertTriangle, bad: IconAlertCircle, info: IconInfoCircle };

export function ToneIcon({ tone }: { tone: keyof typeof ICONS }) {
  const IconComponent = ICONS[tone];
  return <IconComponent size={17} color={`var(--${tone})`} style={{ flex: "none" }} aria-hidden />;
}

export function Tag({ tone = "neutral", children }: { tone?: Tone; children: ReactNode }) {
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
  problems: Problem[];
  maxShown?: number;
  /** If this is set, a problem with a line number links to that line. */
  onShow?: (problem: Problem) => void;
}

export function Problems({ problems, maxShown = 20, onShow }: ProblemsProps) {
  if (problems.length === 0) return null;
  const errorsFirst = problems.toSorted((a, b) => Number(b.is_error) - Number(a.is_error));
  return (
    <Stack gap={6}>
      {errorsFirst.slice(0, maxShown).map((problem, index) => (
        <Notice key={index} tone={problem.is_error ? "bad" : "warn"}>
          <Text fw={600}>
            <ServerText text={capitaliseMessage(problem.message)} />
          </Text>
          <Text>
            {problem.help && <ServerText text={capitalise(problem.help)} />}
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
      {problems.length > maxShown && (
        <Text c="dimmed">And {formatCount(problems.length - maxShown, "more finding")}.</Text>
      )}
    </Stack>
  );
}

export function ErrorNotice({ error }: { error: Error | null | undefined }) {
  if (!error) return null;
  const problems = error instanceof ApiError ? error.problems : [];
  return <Problems problems={problems.length ? problems : [{ is_error: true, message: error.message, help: "" }]} />;
}

export function Loading({ label = "Loading" }: { label?: string }) {
  return (
    <Center className="fill" p="xl" role="status">
      <Loader size="sm" mr="sm" />
      <Text c="dimmed">{label}…</Text>
    </Center>
  );
}

export function EmptyState({
  icon: IconComponent,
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
        <IconComponent size={26} stroke={1.6} />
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
  if (!query.error) return <Loading label={label} />;
  return (
    <Stack p="sm" gap="xs" className="scrolls">
      <ErrorNotice error={query.error} />
      <div>
        <Button variant="default" size="xs" onClick={() => void query.refetch()}>
          Try again
        </Button>
      </div>
    </Stack>
  );
}
