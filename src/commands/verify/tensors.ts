// Checks a model's tensors against the tensor map of its architecture.

import { type Checkpoint, locationOf } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import { translate } from '../../checkpoint/translate.js';
import { WeightsmithError } from '../../errors.js';
import type { Examiner, MatchedTensors } from '../../formats/shared/examine.js';
import { doesNotOpen, type Finding, findingOf, type Outcome, skipped } from '../../formats/shared/examine-findings.js';
import type { WarningLog } from '../../run/job.js';
import { counted, listSome } from '../../text/phrases.js';
import type { Survey } from './files.js';

interface TensorsOutcome extends Outcome {
  readonly model?: Model;
}

const REMEDY = 'Check that the download is complete, and that the config belongs to these weights.';

function shapeFindings(model: Model): Finding[] {
  const findings = model.matches.flatMap((match) => {
    try {
      translate({ ...model, matches: [match] }, 'hf', { splitExperts: true });
      return [];
    } catch (error) {
      const [weight] = match.weights;
      return [findingOf(error, { file: weight?.source.name, tensor: match.weights[1] ? undefined : weight?.name })];
    }
  });
  // A fused tensor serves several rules.
  return [...new Map(findings.map((finding) => [finding.message, finding])).values()];
}

/** More layers or experts than the config counts are a fault. Anything else may be a head for another task. */
function surplusOf(model: Model, unexpected: readonly string[]): Set<string> {
  const patternOf = (name: string): string => name.replace(/\d+/g, '*');
  const known = new Set(model.matches.flatMap(({ weights }) => weights.map(({ name }) => patternOf(name))));
  return new Set(unexpected.filter((name) => known.has(patternOf(name))));
}

function againstTensorMap(
  checkpoint: Checkpoint,
  { model, missing, unexpected }: MatchedTensors,
  warnings: WarningLog,
): TensorsOutcome {
  const { label, text } = model.architecture;

  const about = (code: string, tensor: string, fault: string): Finding => ({
    code,
    message: `${locationOf(checkpoint)} ${fault}. ${REMEDY}`,
    tensor,
  });
  const surplus = surplusOf(model, unexpected);
  const strangers = unexpected.filter((name) => !surplus.has(name));
  if (strangers.length > 0) {
    const message = `The table of ${label} does not know ${listSome(strangers)}, whose shapes are not checked.`;
    warnings.add([{ code: 'unexpected-tensor', message }]);
  }
  const otherRows = model.warnings.find(({ code }) => code === 'vocabulary-size');
  warnings.add(model.warnings.filter((warning) => warning !== otherRows && !missing.includes(text.head?.name ?? '')));
  const findings = [
    ...missing.map((name) => about('missing-tensor', name, `lacks ${name}, which this ${label} model needs`)),
    ...[...surplus].map((name) => about('unexpected-tensor', name, `has ${name}, beyond what its settings count`)),
    ...shapeFindings(model),
    ...(otherRows ? [{ code: 'vocabulary-size', message: otherRows.message.replace('The rows count.', REMEDY) }] : []),
  ];
  const count = new Set(model.matches.flatMap(({ weights }) => weights)).size;
  return { model, findings, detail: `the names and shapes of ${counted(count, 'weight')}, as ${label} needs them` };
}

function checkLayout(checkpoint: Checkpoint, examiner: Examiner, warnings: WarningLog): TensorsOutcome {
  if (checkpoint.weights.size === 0) return skipped('there are none');
  try {
    const matched = examiner.matchTensors(checkpoint);
    return typeof matched === 'string' ? skipped(matched) : againstTensorMap(checkpoint, matched, warnings);
  } catch (error) {
    if (error instanceof WeightsmithError && error.code === 'unsupported') return skipped(error.message);
    return { detail: 'the settings do not fit the architecture', findings: [findingOf(error)] };
  }
}

export function checkTensors({ checkpoint, examiner }: Survey, warnings: WarningLog): TensorsOutcome {
  if (!checkpoint) return doesNotOpen;
  const outcome = checkLayout(checkpoint, examiner, warnings);
  return { ...outcome, findings: [...outcome.findings, ...(examiner.typeFindings?.(checkpoint) ?? [])] };
}
