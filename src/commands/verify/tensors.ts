// Checks a model's tensors against its architecture's table.
import { type Checkpoint, locationOf } from '../../checkpoint/checkpoint.js';
import type { AmissListener } from '../../checkpoint/matching.js';
import { ggufModel, hfModel, type Model } from '../../checkpoint/model.js';
import { translate } from '../../checkpoint/translate.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import { metadataString } from '../../containers/gguf/values.js';
import { WeightsmithError } from '../../errors.js';
import { lacksF32 } from '../../formats/gguf/runnable.js';
import { type Finding, findingOf, lacksHead, type Outcome, skipped } from '../../formats/shared/examine.js';
import { architectureOfConfig, declaredType } from '../../models/index.js';
import type { WarningLog } from '../../run/job.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import { counted, describeTensors, listSome } from '../../text/phrases.js';

interface TableOutcome extends Outcome {
  readonly model?: Model;
}

/** Any other file may be an adapter or one shard, beside the config of a whole model. */
const WHOLE_MODEL = /^(model\.safetensors|pytorch_model\.bin|model_weights\.(json|bin)|.*\.index\.json)$/;
const REMEDY = 'Check that the download is complete, and that the config belongs to these weights.';

export function isWholeModel(namedFile: string | undefined): boolean {
  return namedFile === undefined || WHOLE_MODEL.test(namedFile);
}

function whyNoTable(checkpoint: Checkpoint): string | undefined {
  if (checkpoint.weights.size === 0) return 'there are none';
  if (checkpoint.dialect === 'gguf') {
    const type = metadataString(checkpoint.metadata, 'general.type') ?? 'model';
    return type === 'model' ? undefined : `this GGUF is of the type "${type}", not a model`;
  }
  const { config, namedFile } = checkpoint;
  if (!isWholeModel(namedFile)) return 'one file was named, not a whole model';
  if (!(config instanceof Config)) return `there is no ${config ? 'sound ' : ''}${CONFIG_NAME}`;
  if (!architectureOfConfig(config)) return `there is no table for the architecture "${declaredType(config) ?? ''}"`;
  const sign = quantizationSign(checkpoint);
  return sign && `the model is quantized in a way that is not decoded (${sign})`;
}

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

function againstTable(checkpoint: Checkpoint, warnings: WarningLog): TableOutcome {
  let missing: readonly string[] = [];
  let unexpected: readonly string[] = [];
  const onAmiss: AmissListener = (...amiss) => {
    [missing, unexpected] = amiss;
  };
  const isGguf = checkpoint.dialect === 'gguf';
  const model = isGguf ? ggufModel(checkpoint, onAmiss) : hfModel(checkpoint, undefined, onAmiss);
  if (!model) {
    const name = isGguf ? metadataString(checkpoint.metadata, 'general.architecture') : undefined;
    return skipped(`there is no table for the architecture "${name ?? ''}"`);
  }
  const { label, head } = model.architecture;
  if (checkpoint.warnings.some(({ code }) => code === 'no-experts')) {
    missing = missing.filter((name) => !name.includes('.experts.'));
  }
  if (!isGguf && lacksHead(checkpoint, model)) missing = [...missing, head];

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
  warnings.add(model.warnings.filter((warning) => warning !== otherRows && !missing.includes(head)));
  const findings = [
    ...missing.map((name) => about('missing-tensor', name, `lacks ${name}, which this ${label} model needs`)),
    ...[...surplus].map((name) => about('unexpected-tensor', name, `has ${name}, beyond what its settings count`)),
    ...shapeFindings(model),
    ...(otherRows ? [{ code: 'vocabulary-size', message: otherRows.message.replace('The rows count.', REMEDY) }] : []),
  ];
  const count = new Set(model.matches.flatMap(({ weights }) => weights)).size;
  return { model, findings, detail: `the names and shapes of ${counted(count, 'weight')}, as ${label} needs them` };
}

function typeFindings(checkpoint: Checkpoint): Finding[] {
  const narrow = checkpoint.dialect === 'gguf' ? [...checkpoint.weights.values()].filter(lacksF32) : [];
  const [first] = narrow;
  if (!first) return [];
  const found = `${locationOf(checkpoint)} makes llama.cpp abort, which runs ${describeTensors(narrow)} only as F32`;
  const message = `${found}. \`weightsmith convert\` widens them.`;
  return [{ code: 'needs-f32', message, file: first.source.name, tensor: first.name }];
}

function checkLayout(checkpoint: Checkpoint, warnings: WarningLog): TableOutcome {
  try {
    const reason = whyNoTable(checkpoint);
    return reason ? skipped(reason) : againstTable(checkpoint, warnings);
  } catch (error) {
    if (error instanceof WeightsmithError && error.code === 'unsupported') return skipped(error.message);
    return { detail: 'the settings do not fit the architecture', findings: [findingOf(error)] };
  }
}

export function checkTensors(checkpoint: Checkpoint | undefined, warnings: WarningLog): TableOutcome {
  if (!checkpoint) return skipped('the model does not open');
  const outcome = checkLayout(checkpoint, warnings);
  return { ...outcome, findings: [...outcome.findings, ...typeFindings(checkpoint)] };
}
