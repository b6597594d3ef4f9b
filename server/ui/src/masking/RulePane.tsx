import { Button, Group, Stack, Text } from "@mantine/core";
import type { ComponentProps } from "react";
import { casesOf } from "../flows/model";
import { Notice } from "../parts/states";
import { RuleForm } from "./RuleForm";

interface Props extends ComponentProps<typeof RuleForm> {
  name: string;
  /** Discovery's reason for the rule, if it was unsure. */
  doubt: string | undefined;
  onRemove: () => void;
}

export function RulePane({ name, doubt, onRemove, ...form }: Props) {
  return (
    <div className="panel column" style={{ maxHeight: "52%", flex: "none" }}>
      <div className="bar">
        <Text fw={650} className="fill clipped">
          {name}
        </Text>
        <Button size="compact-sm" variant="subtle" color="red" onClick={onRemove}>
          Remove rule
        </Button>
      </div>
      <Stack className="scrolls" p={12} gap="xs">
        {doubt && (
          <Notice tone="warn">
            <Group justify="space-between" gap="xs">
              Discovery is unsure: {doubt}.
              {/* A document's other paths may be personal, so its rule is not dropped as a whole. */}
              {casesOf(form.rule)[0]?.policy !== "json" && (
                <Button size="compact-sm" variant="default" onClick={() => form.onChange("keep")}>
                  Keep it unmasked
                </Button>
              )}
            </Group>
          </Notice>
        )}
        <RuleForm allowsConditions {...form} />
      </Stack>
    </div>
  );
}
