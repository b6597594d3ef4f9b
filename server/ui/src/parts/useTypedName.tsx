import { TextInput } from "@mantine/core";
import { useState } from "react";

/** Guards a destructive action by making the user type the name of what it harms. */
export function useTypedName(name: string) {
  const [typed, setTyped] = useState("");
  return {
    isConfirmed: typed === name,
    input: (
      <TextInput
        label={`To confirm, type ${name}`}
        autoComplete="off"
        value={typed}
        onChange={(event) => setTyped(event.target.value)}
      />
    ),
  };
}
