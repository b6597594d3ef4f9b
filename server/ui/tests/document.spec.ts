import { expect, test } from "@playwright/test";
import { parse } from "yaml";
import { withChanges } from "../src/flows/document";
import type { Flow } from "../src/flows/model";

const EDITS: [name: string, before: string, changes: Flow, after: string][] = [
  ["a name", "source: shop # live\n", { source: "other" }, "source: other # live\n"],
  [
    "a number",
    "access:\n  start:\n    t:\n      percent: 10 # small\n",
    { access: { start: { t: { percent: 20 } } } },
    "access:\n  start:\n    t:\n      percent: 20 # small\n",
  ],
  [
    "a rule that gains an option",
    "mask:\n  t.a: email # why\n",
    { mask: { "t.a": { policy: "email", domain: "keep" } } },
    "mask:\n  t.a: {policy: email, domain: keep} # why\n",
  ],
  [
    "a rule that loses its options",
    "mask:\n  t.a:\n    policy: email # why\n    domain: keep\n",
    { mask: { "t.a": "email" } },
    "mask:\n  t.a: email # why\n",
  ],
  [
    "a map on one line",
    "target: {url: copy, mode: create} # nightly\n",
    { target: { url: "copy", mode: "replace" } },
    "target: {url: copy, mode: replace} # nightly\n",
  ],
  [
    "a name that becomes a map",
    "target: copy # nightly\n",
    { target: { url: "copy", mode: "replace" } },
    "target:\n  # nightly\n  url: copy\n  mode: replace\n",
  ],
  [
    "a list",
    "access:\n  skip:\n    - a # old\n    - b # huge\n",
    { access: { skip: ["b", "c", "d"] } },
    "access:\n  skip:\n    - b # huge\n    - c\n    - d\n",
  ],
  [
    "an item of a list",
    "target:\n  - a # first\n  - b # second\n",
    { target: ["a", "c"] },
    "target:\n  - a # first\n  - c # second\n",
  ],
  [
    "a rule with an anchor",
    "mask:\n  t.a: &mail email\n  t.b: *mail # same\n",
    { mask: { "t.a": { policy: "email", domain: "keep" }, "t.b": "email" } },
    "mask:\n  t.a: &mail {policy: email, domain: keep}\n  t.b: email # same\n",
  ],
  [
    "a rule beside an anchor",
    "mask:\n  t.a: &mail email\n  t.b: *mail\n",
    { mask: { "t.a": "email", "t.b": "email", "t.c": "phone" } },
    "mask:\n  t.a: &mail email\n  t.b: *mail\n  t.c: phone\n",
  ],
];

for (const [name, before, changes, after] of EDITS) {
  test(`a form's change to ${name} keeps the rest of the text`, () => expect(withChanges(before, changes)).toBe(after));
}

test("any rule can become any other, and every comment and every other rule stays", () => {
  const json = { policy: "json", paths: { email: "email", "cards[*].number": "credit_card" } };
  const rules = [
    "phone",
    "123",
    { policy: "email", domain: "keep" },
    json,
    [{ policy: "keep", when: "a = 1" }, "email"],
  ];
  for (const first of rules) {
    const text = `# top\nmask:\n  t.a: &rule ${JSON.stringify(first)} # one\n  t.b: *rule # two\nunlisted: keep # three\n`;
    for (const next of [...rules, undefined]) {
      for (const name of ["t.a", "t.b"]) {
        const mask = { "t.a": first, "t.b": first, [name]: next } as Flow["mask"];
        const edited = withChanges(text, { mask });
        expect(parse(edited), edited).toEqual({ mask, unlisted: "keep" });
        if (next) expect(edited.match(/# \w+/g), edited).toEqual(["# top", "# one", "# two", "# three"]);
      }
    }
  }
});
