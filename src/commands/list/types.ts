// `list types`: each type that can be written, with its usual width or its exact size for one model.

import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { isQuantizedOriginal } from '../../checkpoint/model.js';
import { isRefusal, type Warning } from '../../errors.js';
import { ggufPlanner, ggufTarget } from '../../formats/gguf/several.js';
import { cardRequestFor } from '../../formats/shared/folder-card.js';
import { resolveTarget, settledFormat } from '../../formats/target.js';
import type { Plan } from '../../plan/plan.js';
import { parseType, SCHEME_TYPES, usualBitsOf } from '../../quant/index.js';
import { adviceOn } from '../../recipes/advice.js';
import { TypeChooser } from '../../recipes/choose.js';
import { EVERY_PRESET, type Preset } from '../../recipes/presets.js';
import { checkJobOptions, type Job, type JobOptions, openSource, withJob } from '../../run/job.js';
import { summarize } from '../../run/summary.js';
import { weightsOf } from '../../run/write.js';
import { byteLength, valueCount } from '../../tensor/encoding.js';

interface ListedType {
  /** As `--type` takes it. */
  readonly name: string;
  readonly format: 'gguf' | 'mlx' | 'hf';
  /** Of the whole model if one was given, and otherwise as is usual. Absent if the model cannot have the type. */
  readonly bitsPerWeight?: number;
  /** Of all the files that `convert` would write. Only with a model. */
  readonly bytes?: number;
  /** For people: when to choose it, or why the model cannot have it. */
  readonly note: string;
}

export interface TypeListing {
  readonly types: readonly ListedType[];
  readonly warnings: readonly Warning[];
}

/** A preset is a mix, so its width is told by a model with the shapes of Llama 3 8B. */
function usualPresetBits(preset: Preset): number {
  const [hidden, keys, inner, tokens, layers] = [4096, 1024, 14_336, 128_256, 32];
  const rowsOf = { attn_k: keys, attn_output: hidden, attn_q: hidden, attn_v: keys, ffn_gate: inner, ffn_up: inner };
  const inLayer = (layer: number): [string, number[]][] => [
    ...Object.entries(rowsOf).map(([name, rows]): [string, number[]] => [`blk.${layer}.${name}`, [rows, hidden]]),
    [`blk.${layer}.ffn_down`, [hidden, inner]],
  ];
  const tables = ['output', 'token_embd'].map((name): [string, number[]] => [name, [tokens, hidden]]);
  const shapes = [...tables, ...Array.from({ length: layers }, (_, layer) => inLayer(layer)).flat()];
  const tensors = shapes.map(([name, shape]) => ({ name: `${name}.weight`, dtype: 'BF16', shape }));
  const traits = {
    architecture: 'llama',
    layers,
    queriesPerKey: 4,
    experts: 0,
    hasImportance: false,
    followsB9222: false,
  };
  const chooser = new TypeChooser({ preset }, traits, tensors);
  const sized = tensors.map((tensor) => {
    // This one is meant for experts, which are nearly all of a mixture.
    const dtype = preset.onlyExperts ? preset.base : (chooser.next(tensor)?.dtype ?? tensor.dtype);
    return { ...tensor, bytes: byteLength(dtype, valueCount(tensor.shape)) };
  });
  return summarize(sized, []).bitsPerWeight;
}

function usualTypes(): ListedType[] {
  const presets = EVERY_PRESET.map((preset) => ({
    name: preset.name.toLowerCase(),
    format: 'gguf' as const,
    bitsPerWeight: usualPresetBits(preset),
  }));
  const schemes = SCHEME_TYPES.map((name) => ({
    name,
    format: parseType(name)?.writing.format ?? 'hf',
    bitsPerWeight: usualBitsOf(name),
  }));
  const widestFirst = (a: { bitsPerWeight: number }, b: typeof a): number => b.bitsPerWeight - a.bitsPerWeight;
  const byFormat = ['mlx', 'hf'].flatMap((format) =>
    schemes.filter((each) => each.format === format).sort(widestFirst),
  );
  return [...presets.sort(widestFirst), ...byFormat].map((type) => ({ ...type, note: adviceOn(type.name) }));
}

async function planFolder(checkpoint: Checkpoint, source: string, type: string, { options }: Job): Promise<Plan> {
  const allowRequantize = isQuantizedOriginal(checkpoint);
  const target = { ...resolveTarget('model', { type }), allowRequantize, card: cardRequestFor(source) };
  const guidance = { rules: undefined, matrix: undefined, signal: options.signal, dryRun: true };
  return settledFormat(target, checkpoint, undefined).output.plan(checkpoint, target, guidance);
}

async function sized({ name, format, note }: ListedType, planning: () => Promise<Plan>): Promise<ListedType> {
  try {
    const plan = await planning();
    const { bytes, bitsPerWeight } = summarize(weightsOf(plan), plan.files);
    const fallsBack = plan.warnings.some(({ code }) => code === 'type-fallback');
    return { name, format, bitsPerWeight, bytes, note: fallsBack ? `${note} Some rows do not fit it.` : note };
  } catch (error) {
    if (!isRefusal(error)) throw error;
    return { name, format, note: error.message };
  }
}

async function typesFor(job: Job, source: string): Promise<ListedType[]> {
  const checkpoint = await openSource(job, source);
  const targets = new Map(
    EVERY_PRESET.map((preset) => [preset.name.toLowerCase(), ggufTarget(checkpoint, 'model.gguf', preset, {})]),
  );
  const guidance = { rules: undefined, matrix: undefined, signal: job.options.signal, dryRun: true };
  let planner: ReturnType<typeof ggufPlanner> | undefined;
  const types: ListedType[] = [];
  for (const type of usualTypes()) {
    const target = targets.get(type.name);
    if (target) planner ??= ggufPlanner(checkpoint, target, guidance);
    types.push(
      await sized(type, async () =>
        target && planner ? (await planner)(target) : planFolder(checkpoint, source, type.name, job),
      ),
    );
  }
  return types;
}

export async function listTypes(source: string | undefined, options: JobOptions): Promise<TypeListing> {
  checkJobOptions(options);
  if (source === undefined) return { types: usualTypes(), warnings: [] };
  return withJob(options, async (job) => ({ types: await typesFor(job, source), warnings: job.warnings.all }));
}
