import { Button, Stepper } from "@mantine/core";
import { useState } from "react";
import { connectionDataSource, useCatalog } from "../api/catalog";
import { useConnections } from "../api/queries";
import { dialectOf } from "../filter/dialects";
import { accessOf, type EditorProps, toEndpoint } from "../flows/model";
import { EditorDialog } from "../parts/dialogs";
import { Await } from "../parts/states";
import { BaseStep } from "./BaseStep";
import { ColumnsStep } from "./ColumnsStep";
import { withoutDanglingEntries } from "./definition";
import { RelationshipsStep } from "./RelationshipsStep";
import { ReviewStep } from "./ReviewStep";
import { TablesStep } from "./TablesStep";

const STEPS = [
  { label: "Base table", Step: BaseStep },
  { label: "Related and reference tables", Step: TablesStep },
  { label: "Columns and filters", Step: ColumnsStep },
  { label: "Relationships", Step: RelationshipsStep },
  { label: "Review", Step: ReviewStep },
] as const;

export function AccessWizard({ flow, onApply, onClose }: EditorProps) {
  const dataSource = connectionDataSource(toEndpoint(flow.source).url);
  const catalog = useCatalog(dataSource);
  const connections = useConnections();
  const [access, setAccess] = useState(() => accessOf(flow));
  const [step, setStep] = useState(0);
  const { Step } = STEPS[step] ?? STEPS[0];
  const isLast = step === STEPS.length - 1;
  const apply = () => {
    const cleaned = catalog.data ? withoutDanglingEntries(catalog.data, access) : access;
    onApply({ access: Object.keys(cleaned).length ? cleaned : undefined });
  };
  const footer = (
    <>
      <Button variant="default" disabled={step === 0} onClick={() => setStep(step - 1)}>
        Back
      </Button>
      {!isLast && <Button onClick={() => setStep(step + 1)}>Next</Button>}
      <Button variant={isLast ? "filled" : "default"} disabled={!catalog.data} onClick={apply}>
        Apply
      </Button>
    </>
  );
  return (
    <EditorDialog title={`Access definition for ${dataSource.id}`} footer={footer} onClose={onClose}>
      <Stepper active={step} onStepClick={setStep} size="sm" iconSize={28} className="wizard-steps">
        {STEPS.map(({ label }, index) => (
          <Stepper.Step
            key={label}
            label={label}
            aria-label={label}
            aria-current={index === step ? "step" : undefined}
          />
        ))}
      </Stepper>
      <Await query={catalog} label="Reading the tables">
        {(loaded) => (
          <Await query={connections}>
            {(known) => (
              <Step
                flow={flow}
                dataSource={dataSource}
                catalog={loaded}
                dialect={dialectOf(dataSource.id, known)}
                access={access}
                change={(changes) => setAccess((old) => ({ ...old, ...changes }))}
              />
            )}
          </Await>
        )}
      </Await>
    </EditorDialog>
  );
}
