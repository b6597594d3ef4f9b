import { ActionIcon, Anchor, Button, CloseButton, Indicator, Popover, Text } from "@mantine/core";
import { IconBell } from "@tabler/icons-react";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { Link } from "react-router";
import { api, byId, unwrap, useAction } from "../api/client";
import { capitaliseMessage } from "../parts/format";
import { Hint } from "../parts/Hint";
import { ErrorNotice, ToneIcon } from "../parts/states";
import { Time } from "../parts/Time";

const TONES = { info: "good", warning: "warn", error: "bad" } as const;

export function Notifications() {
  const [isOpen, setOpen] = useState(false);
  const list = useQuery({
    queryKey: ["notifications"],
    queryFn: () => unwrap(api.GET("/notifications")),
    refetchInterval: 10_000,
  });
  const dismiss = useAction(
    (id: string | null) => (id ? api.DELETE("/notifications/{id}", byId(id)) : api.DELETE("/notifications")),
    ["notifications"],
  );
  const { resources = [], total_count: total = 0 } = list.data ?? {};
  const hasError = resources.some((notification) => notification.level === "error");
  return (
    <Popover
      opened={isOpen}
      onChange={setOpen}
      position="bottom-end"
      width="min(400px, 100vw - 16px)"
      shadow="md"
      trapFocus
      returnFocus
      transitionProps={{ duration: 0 }}
    >
      <Indicator
        label={total > 99 ? "99+" : total}
        size={16}
        offset={6}
        disabled={!total}
        color={hasError ? "red" : "brand"}
      >
        <Popover.Target>
          <ActionIcon
            variant="default"
            size="lg"
            bd={0}
            aria-label={`Notifications: ${total}`}
            onClick={() => setOpen(!isOpen)}
          >
            <IconBell size={19} />
          </ActionIcon>
        </Popover.Target>
      </Indicator>
      <Popover.Dropdown p={0}>
        <div className="bar">
          <Text fw={600} className="fill">
            Notifications
          </Text>
          {total > 0 && (
            <Button variant="subtle" size="compact-sm" onClick={() => dismiss.mutate(null)}>
              Dismiss all
            </Button>
          )}
        </div>
        <ErrorNotice error={list.error ?? dismiss.error} />
        {total === 0 && (
          <Text c="dimmed" p="lg">
            Nothing new. You are notified here when one of your runs ends.
          </Text>
        )}
        <div className="scrolls" style={{ maxHeight: "60dvh" }}>
          {resources.map((notification) => (
            <div key={notification.id} className="bar">
              <ToneIcon tone={TONES[notification.level]} />
              <div className="fill" style={{ overflowWrap: "anywhere" }}>
                <Anchor
                  component={Link}
                  to={notification.submission_id ? `/jobs/${notification.submission_id}` : "/schedules"}
                  fw={550}
                  onClick={() => setOpen(false)}
                >
                  {notification.name}
                </Anchor>
                <Hint lineClamp={3}>
                  <Time at={notification.created_at} />
                  {notification.description && ` · ${capitaliseMessage(notification.description)}`}
                </Hint>
              </div>
              <CloseButton
                aria-label={`Dismiss: ${notification.name}`}
                onClick={() => dismiss.mutate(notification.id)}
              />
            </div>
          ))}
        </div>
      </Popover.Dropdown>
    </Popover>
  );
}
