import path from 'node:path';
import { type GgufCheckpoint, requireGguf } from '../../checkpoint/checkpoint.js';
import { metadataNumber } from '../../containers/gguf/values.js';
import { WeightsmithError } from '../../errors.js';
import { checkRefining } from '../../formats/gguf/importance.js';
import { gguf } from '../../formats/gguf/index.js';
import { keyTypeWarnings, parseOverrides } from '../../formats/gguf/metadata-changes.js';
import { planGguf } from '../../formats/gguf/plan.js';
import { refuseRotated } from '../../formats/gguf/runnable.js';
import { outgrownF16Warnings, unchangedDraft } from '../../formats/shared/drafts.js';
import { typeNameWarnings } from '../../formats/target.js';
import { groupBy } from '../../group-by.js';
import { ggufWithin } from '../../io/model-name.js';
import { destinationAt } from '../../io/output/destination.js';
import { GGML_TYPE_IDS } from '../../quant/ggml/index.js';
import type { Recipe } from '../../recipes/choose.js';
import type { ImportanceMatrix } from '../../recipes/importance.js';
import { findPreset, llamaTypeName, presetNamed } from '../../recipes/presets.js';
import { parseRule, parseTensorType, type Rule } from '../../recipes/rules.js';
import { type ExtraInputs, fileNameOf } from '../../run/inputs.js';
import { checkJobOptions, type Job, openSource } from '../../run/job.js';
import type { WriteResult } from '../../run/write.js';
import { type PlannedJob, recordedOptions, runCommand, type WritingCommand } from '../shared/command.js';
import { QUANTIZE_OPTIONS, type QuantizeOptions } from './options.js';

/** llama.cpp marks a file type that it had to guess with this bit. */
const GUESSED_FILE_TYPE = 1024;

/** Where llama-quantize writes when no output is named: beside a local input. */
export function defaultOutput(source: string, type: string): string {
  const folder = source.includes('://') ? '.' : path.dirname(source);
  return path.join(folder, `ggml-model-${llamaTypeName(type)}.gguf`);
}

/** An output that ends in a slash is a folder, in which the file gets the usual name. */
export function namedOutput(source: string, output: string, type: string): string {
  return ggufWithin(output, source, findPreset(llamaTypeName(type))?.name);
}

function copiedFileType({ metadata, weights }: GgufCheckpoint): number {
  const byType = groupBy([...weights.values()], ({ dtype }) => dtype);
  const [commonest] = [...byType].sort(([, a], [, b]) => b.length - a.length);
  const guessed = (findPreset(commonest?.[0] ?? '')?.fileType ?? 0) + GUESSED_FILE_TYPE;
  return metadataNumber(metadata, 'general.file_type') ?? guessed;
}

function ggmlType(text: string, flag: string): string {
  const type = parseTensorType(text, flag);
  if (GGML_TYPE_IDS.has(type)) return type;
  throw new WeightsmithError('usage', `${flag} takes a ggml type such as q8_0, not ${text}.`);
}

async function readRecipe(options: QuantizeOptions, inputs: ExtraInputs): Promise<Recipe> {
  const rules: Rule[] = [];
  for (const entry of options.tensorTypes ?? []) {
    if (typeof entry === 'string') rules.push(await parseRule(entry, 'search', '--tensor-type'));
    else rules.push(...(await inputs.rules(entry.file, 'search')));
  }
  const { type, pure, leaveOutputTensor, outputTensorType, tokenEmbeddingType } = options;
  return {
    preset: presetNamed(llamaTypeName(type), 'GGUF'),
    rules: { reading: 'search', rules },
    pure,
    leaveOutputTensor,
    outputTensorType: outputTensorType && ggmlType(outputTensorType, '--output-tensor-type'),
    tokenEmbeddingType: tokenEmbeddingType && ggmlType(tokenEmbeddingType, '--token-embedding-type'),
  };
}

function filtered(
  matrix: ImportanceMatrix,
  { includeWeights = [], excludeWeights = [] }: QuantizeOptions,
): ImportanceMatrix {
  const holdsAny = (name: string, texts: readonly string[]): boolean => texts.some((text) => name.includes(text));
  const isWanted = (name: string): boolean =>
    (includeWeights.length === 0 || holdsAny(name, includeWeights)) && !holdsAny(name, excludeWeights);
  return { ...matrix, entries: new Map([...matrix.entries].filter(([name]) => isWanted(name))) };
}

async function planJob(job: Job<QuantizeOptions>, source: string, output: string): Promise<PlannedJob> {
  const { options, warnings, inputs } = job;
  const isCopy = llamaTypeName(options.type) === 'COPY';
  if (options.includeWeights?.length && options.excludeWeights?.length) {
    throw new WeightsmithError('usage', '--include-weights and --exclude-weights cannot be used together.');
  }
  if (!((options.maxBufferSize ?? 1) >= 1)) {
    throw new WeightsmithError('usage', '--max-buffer-size takes a number of MiB above zero, such as 512.');
  }
  checkRefining(options);
  const overrides = parseOverrides(options.overrideKv ?? []);
  const destination = destinationAt(output, 'file');
  const opened = await openSource(job, source);
  const checkpoint = requireGguf(opened, '`weightsmith convert --type` quantizes it in one pass.');
  warnings.add(keyTypeWarnings(overrides));
  if (options.pruneLayers?.length) refuseRotated(checkpoint, 'pruning would part them from those keys');
  if (isCopy && (options.tensorTypes?.length || options.outputTensorType || options.tokenEmbeddingType)) {
    warnings.add([
      { code: 'unused-option', message: 'COPY changes no tensor, so the types given for some are not applied.' },
    ]);
  }
  const imatrix = options.imatrix || undefined;
  const matrix = await inputs.importanceMatrix(imatrix);
  const label = imatrix?.includes('://') ? fileNameOf(imatrix) : imatrix;
  const importance = matrix && { matrix: filtered(matrix, options), label: label ?? '' };
  const recipe: Recipe = isCopy ? {} : await readRecipe(options, inputs);
  const plan = planGguf(
    { ...unchangedDraft(checkpoint), metadata: checkpoint.metadata },
    {
      name: path.basename(destination.path),
      recipe,
      fileType: copiedFileType(checkpoint),
      importance,
      refine: options.refine,
      overrides,
      prunedLayers: options.pruneLayers,
      split: options.keepSplit ? { likeFiles: checkpoint.files.map((file) => file.source.name) } : undefined,
      allowRequantize: options.allowRequantize,
      dryRun: options.dryRun,
      followsB9222: job.followsB9222,
    },
  );
  const { preset } = recipe;
  warnings.add(typeNameWarnings({ destination, format: gguf, type: preset?.name, preset }, plan));
  const { maxBufferSize: _changesNothing, ...deciding } = recordedOptions(options, QUANTIZE_OPTIONS);
  const recorded = { ...deciding, type: llamaTypeName(options.type) };
  const request = { command: 'quantize', options: recorded };
  return {
    job: { ...job, checkpoint, destination, request, importanceFile: importance?.matrix.source },
    plan: { ...plan, warnings: [...plan.warnings, ...outgrownF16Warnings(checkpoint, plan.files)] },
  };
}

export const QUANTIZE: WritingCommand<QuantizeOptions> = { options: QUANTIZE_OPTIONS, plan: planJob };

/** Does what llama-quantize does, to a GGUF of any architecture. */
export async function quantize(source: string, output: string, options: QuantizeOptions): Promise<WriteResult> {
  if (typeof options?.type !== 'string') {
    throw new WeightsmithError('usage', "quantize needs a type in its options, such as { type: 'q4_k_m' }.");
  }
  checkJobOptions(options, QUANTIZE_OPTIONS);
  return runCommand(QUANTIZE, source, namedOutput(source, output, options.type), options);
}
