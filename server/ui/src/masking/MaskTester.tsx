import { Input, SimpleGrid, Textarea } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, unwrap } from "../api/client";
import { TYPING_PAUSE_MS } from "../flows/plan";
import { CellValue } from "../parts/CellValue";
import { ErrorNotice } from "../parts/states";

// A random key generated in the browser requires no permission, and reveals nothing about the server's key.
const THROWAWAY_KEY = Array.from(crypto.getRandomValues(new Uint8Array(24)), (byte) =>
  byte.toString(16).padStart(2, "0"),
).join("");

/** Masks sample values as the user types them. It sends no request until there is a rule. */
export function MaskTester({ rule, example }: { rule: object | undefined; example: string }) {
  const [values, setValues] = useState(example);
  const [request] = useDebouncedValue(
    JSON.stringify({ policy: rule, payload: values.split("\n").filter(Boolean), key: THROWAWAY_KEY }),
    TYPING_PAUSE_MS,
  );
  const body = JSON.parse(request) as { policy: unknown; payload: string[] };
  const masked = useQuery({
    queryKey: ["trial", request],
    queryFn: async () => (await unwrap(api.POST("/masking/text/process", { body }))) as (string | null)[],
    placeholderData: keepPreviousData,
    enabled: !!body.policy,
  });
  return (
    <>
      <SimpleGrid cols={{ base: 1, xs: 2 }}>
        <Textarea
          label="Values to try"
          description="One value per line."
          rows={4}
          spellCheck={false}
          classNames={{ input: "mono" }}
          value={values}
          onChange={(event) => setValues(event.target.value)}
        />
        <Input.Wrapper
          label="Masked"
          labelElement="div"
          description="This uses a throwaway key, so a real run gives different values."
        >
          <output
            className="panel"
            aria-label="Masked values"
            style={{
              display: "block",
              padding: "5px 12px",
              minHeight: 91,
              marginBottom: 5,
              background: "var(--ground)",
            }}
          >
            {masked.data?.map((value, index) => (
              <div key={index}>
                <CellValue value={value} wraps />
              </div>
            ))}
          </output>
        </Input.Wrapper>
      </SimpleGrid>
      <ErrorNotice error={masked.error} />
    </>
  );
}
