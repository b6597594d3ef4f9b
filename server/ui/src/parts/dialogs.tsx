import { Button, Group, Modal, type ModalProps, Stack, Text } from "@mantine/core";
import { type ComponentType, type ReactNode, useEffect, useState } from "react";
import { useAction } from "../api/client";
import { ErrorNotice } from "./states";

export function Form({ onSubmit, children }: { onSubmit: () => void; children: ReactNode }) {
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        event.stopPropagation();
        onSubmit();
      }}
    >
      <Stack>{children}</Stack>
    </form>
  );
}

interface DialogProps {
  title: string;
  size?: string | number;
  onClose: () => void;
  children: ReactNode;
}

/** A dialog is open for as long as it is mounted. */
export function Dialog(props: DialogProps & Pick<ModalProps, "xOffset" | "yOffset" | "closeOnEscape">) {
  const [opener] = useState(document.activeElement);
  useEffect(() => () => (opener as HTMLElement | null)?.focus(), [opener]);
  return <Modal opened size="lg" padding="lg" closeOnClickOutside={false} returnFocus={false} {...props} />;
}

/** A dialog that fills most of the window. Escape does not close it, because that could discard a lot of work. */
export function EditorDialog({ title, onClose, footer, children }: DialogProps & { footer: ReactNode }) {
  return (
    <Dialog title={title} size={1400} xOffset="min(24px, 2vw)" yOffset={24} closeOnEscape={false} onClose={onClose}>
      <Stack h="calc(100dvh - 136px)" mih={460}>
        {children}
        <Group gap="xs">
          <Button variant="default" mr="auto" onClick={onClose}>
            Cancel
          </Button>
          {footer}
        </Group>
      </Stack>
    </Dialog>
  );
}

interface FormDialogProps extends DialogProps {
  submitLabel: string;
  action: { mutate: () => void; isPending?: boolean; error?: Error | null };
  isDangerous?: boolean;
  isSubmitDisabled?: boolean;
  /** An extra control, shown at the left end of the button row. */
  secondaryAction?: ReactNode;
}

export function FormDialog({
  submitLabel,
  action,
  isDangerous,
  isSubmitDisabled,
  secondaryAction,
  children,
  ...dialog
}: FormDialogProps) {
  return (
    <Dialog {...dialog}>
      <Form onSubmit={() => action.mutate()}>
        {children}
        <ErrorNotice error={action.error} />
        <Group gap="xs" mt="xs">
          {secondaryAction}
          <Button variant="default" ml="auto" onClick={dialog.onClose}>
            Cancel
          </Button>
          <Button
            type="submit"
            color={isDangerous ? "red" : undefined}
            loading={action.isPending}
            disabled={isSubmitDisabled}
            // The first click of a double click may already have been answered.
            onClick={(event) => event.detail > 1 && event.preventDefault()}
          >
            {submitLabel}
          </Button>
        </Group>
      </Form>
    </Dialog>
  );
}

interface ConfirmationProps {
  title: string;
  text: string;
  confirmLabel: string;
  onConfirm: () => Promise<unknown>;
  invalidates: string[];
  onClose: () => void;
}

export function Confirmation({ text, confirmLabel, onConfirm, invalidates, ...dialog }: ConfirmationProps) {
  const action = useAction(onConfirm, invalidates, dialog.onClose);
  return (
    <FormDialog size="md" submitLabel={confirmLabel} action={action} isDangerous {...dialog}>
      <Text>{text}</Text>
    </FormDialog>
  );
}

/** Returns a function that opens a dialog, and the element to render. The dialog's props are fixed when it opens. */
export function useDialog() {
  const [dialog, setDialog] = useState<ReactNode>();
  function open<Props extends { onClose: () => void }>(Component: ComponentType<Props>, props: Omit<Props, "onClose">) {
    // A request may finish after its dialog was dismissed. It must not close a dialog that was opened later.
    const close = () => setDialog((current) => (current === element ? undefined : current));
    const element = <Component {...(props as Props)} onClose={close} />;
    setDialog(element);
  }
  return [open, dialog] as const;
}
