// Turns a receipt's command and options back into a job. Only options that decide the output are taken from it.

import { z } from 'zod';
import { WeightsmithError } from '../../errors.js';
import type { MetadataChange } from '../../formats/gguf/metadata-changes.js';
import type { ConversionSettings, Target } from '../../formats/shared/format.js';
import { SOURCE_NAME } from '../../formats/target.js';
import type { JobOptions } from '../../run/job.js';
import type { StoredReceipt } from '../../run/receipt-schema.js';
import type { PlanTaking, WriteOptions } from '../../run/write.js';
import { cast } from '../cast/index.js';
import { convert } from '../convert/index.js';
import { editMetadata } from '../meta/edit.js';
import { pack } from '../pack/index.js';
import { quantize } from '../quantize/index.js';
import type { QuantizeOptions } from '../quantize/options.js';
import { Corrections } from './corrections.js';
import type { InputFinder } from './replay-inputs.js';

type RecordedJob = (source: string, destination: string, options: JobOptions & PlanTaking) => Promise<unknown>;

/** Makes the compiler ask for each option that a job gains. */
type SchemasOf<Options> = Record<Exclude<keyof Options, keyof WriteOptions>, z.ZodType>;

export const RULES_KIND = 'recipe';

const flag = z.boolean().optional();
const text = z.string().optional();
const texts = z.array(z.string()).optional();
const input = (finder: InputFinder, kind: string) => z.string().transform((name) => finder.find(name, kind));

const convertSchema = (finder: InputFinder) =>
  z
    .object({
      to: z.enum(['hf', 'gguf', 'mlx']).optional(),
      type: text,
      fit: z.number().optional(),
      doubleQuant: flag,
      splitExperts: flag,
      map: input(finder, 'map').optional(),
      recipe: input(finder, RULES_KIND).optional(),
      tensorTypeFile: input(finder, RULES_KIND).optional(),
      imatrix: input(finder, 'importance matrix').optional(),
      lora: input(finder, 'adapter').optional(),
      maxShardSize: z
        .number()
        .nullish()
        .transform((size) => size ?? undefined),
      allowRequantize: flag,
      allowNonFinite: flag,
      strict: flag,
      preTokenizer: text,
      name: text,
      sourceName: text,
    } satisfies SchemasOf<ConversionSettings & Pick<Target, 'sourceName'>>)
    .transform(({ sourceName, ...settings }) => ({ ...settings, [SOURCE_NAME]: sourceName }));

const quantizeSchema = (finder: InputFinder) =>
  z.object({
    type: z.string(),
    allowRequantize: flag,
    leaveOutputTensor: flag,
    pure: flag,
    imatrix: input(finder, 'importance matrix').optional(),
    includeWeights: texts,
    excludeWeights: texts,
    outputTensorType: text,
    tokenEmbeddingType: text,
    tensorTypes: z.array(z.union([z.string(), z.object({ file: input(finder, RULES_KIND) })])).optional(),
    pruneLayers: z.array(z.int()).optional(),
    keepSplit: flag,
    overrideKv: texts,
  } satisfies SchemasOf<QuantizeOptions>);

const castSchema = z.object({ from: text, to: text, overflow: z.enum(['error', 'clamp', 'keep']), repoId: text });
const packSchema = z.object({ type: text, experts: flag, expertBits: z.int().optional() });

function optionsOf<Shape>({ options, command }: StoredReceipt, schema: z.ZodType<Shape>): Shape {
  const result = schema.safeParse(options);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const found = `The receipt has a bad option of ${command}: ${issue?.path.join('.')} (${issue?.message})`;
  throw new WeightsmithError('bad-receipt', `${found}. Download or copy it again.`);
}

export function recordedChanges(receipt: StoredReceipt, finder: InputFinder): MetadataChange[] {
  // Today's type for a key may not hold what an earlier release took. The replay compares no such value.
  const type = new Corrections(receipt.weightsmithVersion).areAny ? text.default('string') : text;
  const change = z.union([
    z.object({ delete: z.string() }),
    z.object({ set: z.string(), type, value: z.string() }),
    z.object({ set: z.string(), type, fromFile: input(finder, 'text file') }),
  ]);
  return optionsOf(receipt, z.object({ changes: z.array(change) })).changes;
}

export function recordedJob(receipt: StoredReceipt, finder: InputFinder): RecordedJob {
  const withOptions = <Options>(
    job: (source: string, destination: string, options: NoInfer<Options> & JobOptions) => Promise<unknown>,
    schema: z.ZodType<Options>,
  ): RecordedJob => {
    const recorded = optionsOf(receipt, schema);
    return (source, destination, options) => job(source, destination, { ...recorded, ...options });
  };
  const { command, weightsmithVersion } = receipt;
  if (command === 'convert') return withOptions(convert, convertSchema(finder));
  if (command === 'quantize') return withOptions(quantize, quantizeSchema(finder));
  if (command === 'cast') return withOptions(cast, castSchema);
  if (command === 'pack') return withOptions(pack, packSchema);
  if (command === 'meta') {
    const changes = recordedChanges(receipt, finder);
    return (source, output, options) => editMetadata(source, changes, { ...options, output });
  }
  const found = `The receipt is of the command "${command}", which this release cannot replay`;
  throw new WeightsmithError('unsupported', `${found}. Use weightsmith ${weightsmithVersion}.`);
}
