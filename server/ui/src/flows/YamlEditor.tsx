import { yaml } from "@codemirror/lang-yaml";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { type Diagnostic, setDiagnostics } from "@codemirror/lint";
import { EditorState, type Text } from "@codemirror/state";
import { EditorView, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { minimalSetup } from "codemirror";
import { type Ref, useEffect, useEffectEvent, useImperativeHandle, useRef } from "react";
import type { Problem } from "../api/session";
import { styleNonce } from "../theme";

const EDITOR_THEME = [
  EditorView.theme({
    "&": { height: "100%", fontSize: "12.5px" },
    "&.cm-focused": { outline: "2px solid var(--accent)", outlineOffset: "-2px" },
    ".cm-scroller": { fontFamily: "var(--mantine-font-family-monospace)", lineHeight: "1.6" },
    ".cm-content": { outline: "none" },
    ".cm-line": { paddingLeft: "5ch", textIndent: "-4ch" },
    ".cm-gutters": {
      background: "transparent",
      color: "var(--mantine-color-dimmed)",
      border: "none",
      paddingLeft: "4px",
    },
    ".cm-cursor": { borderColor: "var(--mantine-color-text)" },
    ".cm-selectionBackground": { background: "var(--info-tint) !important" },
    ".cm-tooltip": { background: "var(--surface)", border: "1px solid var(--line)", maxWidth: "360px" },
  }),
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: tags.propertyName, color: "var(--info)" },
      { tag: tags.string, color: "var(--good)" },
      { tag: tags.comment, color: "var(--mantine-color-dimmed)" },
    ]),
  ),
];

/**
 * When the user types over a selection, Chromium adds a style attribute, which the content security policy forbids.
 * This handler replaces the selection itself.
 */
const REPLACE_SELECTION_HANDLER = EditorView.domEventHandlers({
  beforeinput({ inputType, data }, editor) {
    if (inputType !== "insertText" || data === null || editor.state.selection.main.empty || editor.state.readOnly)
      return false;
    editor.dispatch(editor.state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
    return true;
  },
});

function rangeOf(text: Text, { line, column }: Problem) {
  const { from, to } = text.line(Math.max(1, Math.min(line ?? 1, text.lines)));
  return { from: Math.min(from + (column ?? 1) - 1, to), to };
}

export interface EditorHandle {
  show: (problem: Problem) => void;
}

interface Props {
  text: string;
  findings: Problem[];
  isReadOnly: boolean;
  onChange: (text: string) => void;
  ref: Ref<EditorHandle>;
}

export function YamlEditor({ text, findings, isReadOnly, onChange, ref }: Props) {
  const parent = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const reportChange = useEffectEvent((next: string) => next !== text && onChange(next));
  const currentText = useEffectEvent(() => text);

  useEffect(() => {
    const editor = new EditorView({
      parent: parent.current ?? undefined,
      doc: currentText(),
      extensions: [
        minimalSetup,
        lineNumbers(),
        yaml(),
        EDITOR_THEME,
        REPLACE_SELECTION_HANDLER,
        EditorView.lineWrapping,
        EditorView.cspNonce.of(styleNonce),
        EditorState.readOnly.of(isReadOnly),
        EditorView.contentAttributes.of({ "aria-label": "The flow as YAML", tabindex: "0" }),
        EditorView.updateListener.of((update) => update.docChanged && reportChange(update.state.doc.toString())),
      ],
    });
    view.current = editor;
    return () => editor.destroy();
  }, [isReadOnly]);

  useEffect(() => {
    const editorText = view.current?.state.doc;
    if (editorText && editorText.toString() !== text)
      view.current?.dispatch({ changes: { from: 0, to: editorText.length, insert: text } });
  }, [text]);

  useEffect(() => {
    const editor = view.current;
    if (!editor) return;
    const diagnostics = findings
      .filter((finding) => finding.line)
      .map((finding): Diagnostic => ({
        ...rangeOf(editor.state.doc, finding),
        severity: finding.is_error ? "error" : "warning",
        message: `${finding.message}\n${finding.help}`,
      }));
    editor.dispatch(setDiagnostics(editor.state, diagnostics));
  }, [findings]);

  useImperativeHandle(
    ref,
    () => ({
      show(problem) {
        const editor = view.current;
        if (!editor) return;
        const { from, to } = rangeOf(editor.state.doc, problem);
        editor.dispatch({ selection: { anchor: from, head: to }, scrollIntoView: true });
        editor.focus();
      },
    }),
    [],
  );

  return <div ref={parent} className="fill" />;
}
