// Deals a plan's files to the parts of a job that runs on many machines.

import { WeightsmithError } from '../errors.js';
import { quantTypeOf } from '../quant/index.js';
import { treatmentOf } from '../tensor/draft.js';
import { valueCount } from '../tensor/encoding.js';
import type { Plan, PlannedFile, PlannedTensor } from './plan.js';

/** `index` counts from 1. */
export interface JobPart {
  readonly index: number;
  readonly count: number;
}

/** Slurm's own limit for an array is 1,001 by default. */
const MAX_PARTS = 10_000;
/** What a value costs, in bytes copied: to read and round it, and to search for its block's scales. */
const VALUE_COST = 1;
const SEARCH_COST = 15;

export function checkPart({ index, count }: JobPart): void {
  if ([index, count].every(Number.isInteger) && index >= 1 && index <= count && count <= MAX_PARTS) return;
  const remedy = `I counts from 1 to N, and N is at most ${MAX_PARTS}.`;
  throw new WeightsmithError('usage', `--part takes I/N, and ${index}/${count} is not a part. ${remedy}`);
}

function encodingCost({ dtype, view, importance, subtensor }: PlannedTensor): number {
  if (subtensor?.encoded && subtensor.index > 0) return 0;
  const type = subtensor?.encoded ? subtensor.weight.dtype : dtype;
  const treatment = treatmentOf(view, type);
  if (treatment === 'copied') return 0;
  const searches = quantTypeOf(type)?.searches || importance !== undefined;
  return valueCount(view.shape) * (searches ? SEARCH_COST : VALUE_COST);
}

function fileCost({ bytes, tensors }: PlannedFile): number {
  return tensors.reduce((sum, tensor) => sum + encodingCost(tensor), bytes);
}

/** Files that share a weight are written together, since one encoding fills all its subtensors. */
function bundlesOf(files: readonly PlannedFile[]): PlannedFile[][] {
  const bundles: PlannedFile[][] = [];
  let open = new Set<string>();
  for (const file of files) {
    const weights = new Set(
      file.tensors.flatMap(({ subtensor }) => (subtensor?.encoded ? [subtensor.weight.name] : [])),
    );
    if (![...weights].some((name) => open.has(name))) bundles.push([]);
    bundles.at(-1)?.push(file);
    open = weights;
  }
  return bundles;
}

/** The plan of one part. The dearest files are dealt first, each to the part that has least so far. */
export function planOfPart(plan: Plan, { index, count }: JobPart): Plan {
  if (plan.files.filter(({ tensors }) => tensors.length > 0).length < 2) {
    const remedy = 'Pass --max-shard-size, so that each part has shards of its own.';
    throw new WeightsmithError('usage', `This job writes its weights to one file, which parts cannot share. ${remedy}`);
  }
  const bundles = bundlesOf(plan.files).map((files) => ({
    files,
    cost: files.reduce((sum, file) => sum + fileCost(file), 0),
  }));
  const loads = new Array<number>(count).fill(0);
  const own = new Set<PlannedFile>();
  for (const { files, cost } of bundles.sort((a, b) => b.cost - a.cost)) {
    const lightest = loads.indexOf(Math.min(...loads));
    loads[lightest] = (loads[lightest] ?? 0) + cost;
    if (lightest === index - 1) for (const file of files) own.add(file);
  }
  return { ...plan, files: plan.files.filter((file) => own.has(file)) };
}
