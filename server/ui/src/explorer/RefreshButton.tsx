import { Button } from "@mantine/core";
import { IconRefresh } from "@tabler/icons-react";
import { useAction } from "../api/client";

/** Reads the tables, columns and rows of a data source again. */
export function RefreshButton() {
  const refresh = useAction(() => Promise.resolve(), ["catalog", "rows", "plan", "preview"]);
  return (
    <Button
      variant="default"
      leftSection={<IconRefresh size={16} />}
      loading={refresh.isPending}
      onClick={() => refresh.mutate()}
    >
      Refresh
    </Button>
  );
}
