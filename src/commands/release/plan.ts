// Plans the quants that a release lacks, as one plan in which they share their views.

import path from 'node:path';
import { type Checkpoint, originOf } from '../../checkpoint/checkpoint.js';
import { projectorOfConfig } from '../../checkpoint/projector.js';
import { isRefusal, type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { planWithProjector } from '../../formats/gguf/projector.js';
import { ggufPlanner, ggufTarget } from '../../formats/gguf/several.js';
import type { Guidance, Target } from '../../formats/shared/format.js';
import { groupBy } from '../../group-by.js';
import { ggufFileName } from '../../io/model-name.js';
import type { Plan } from '../../plan/plan.js';
import type { Preset } from '../../recipes/presets.js';
import type { StoredQuant } from '../../release/record.js';
import type { OwnOutput } from '../../run/receipt.js';
import { summarize } from '../../run/summary.js';
import { encodingOf } from '../../tensor/encoding.js';
import { Config } from '../../text/config.js';
import { listSome } from '../../text/phrases.js';
import type { ReleaseOptions } from './options.js';

/** Publishers split at 50 GB. This leaves room for the header. */
const SHARD_BYTES = 49_000_000_000;

export interface Request {
  readonly checkpoint: Checkpoint;
  /** The folder, as the user named it. */
  readonly location: string;
  readonly name: string;
  readonly stored: readonly StoredQuant[];
  readonly options: ReleaseOptions;
}

/** One source may lie in several places, so its files tell, and on the Hub its commit. */
function isOfSource({ receipt: { source } }: StoredQuant, checkpoint: Checkpoint): boolean {
  const commitOf = (origin: string): string | undefined => /^hf:\/\/[^@]+@([\da-f]{40})/.exec(origin)?.[1];
  const [then, now] = [commitOf(source.origin), commitOf(originOf(checkpoint))];
  const sizes = new Map(checkpoint.files.map((file) => [file.source.name, file.source.size]));
  return (then ?? now) === (now ?? then) && source.files.every(({ name, bytes }) => sizes.get(name) === bytes);
}

/** The presets that have no whole quant in the folder. With `--force`, all. */
export function missingPresets(
  presets: readonly Preset[],
  { checkpoint, stored, location, options }: Request,
): Preset[] {
  if (options.force) return [...presets];
  const remedy = 'Pass --force to make it again, or choose another folder.';
  const foreign = stored.find((quant) => !isOfSource(quant, checkpoint));
  if (foreign) {
    const found = `${path.join(location, foreign.files[0]?.name ?? '')} was made from another model, ${foreign.receipt.source.origin}.`;
    throw new WeightsmithError('destination-exists', `${found} ${remedy}`);
  }
  return presets.filter(({ name }) => !stored.some(({ type, state }) => type === name && state === 'whole'));
}

/** Of the quants that stay as they are, though this run would make them otherwise. */
export function keptWarnings(kept: readonly StoredQuant[], { options }: Request): Warning[] {
  const isWeighted = options.imatrix !== undefined || options.calibrate;
  const lesser = kept
    .filter(({ isWeighable }) => isWeighable)
    .filter(({ imatrix, receipt }) => (isWeighted && !imatrix) || (options.refine && !receipt.options.refine));
  const message = `The folder has ${listSome(
    lesser.map(({ type }) => type),
    Infinity,
  )} from a run without an importance matrix or --refine. Pass --force to make them again.`;
  return warningIf(lesser.length > 0, 'file-kept', message);
}

function hasTower(checkpoint: Checkpoint): boolean {
  return checkpoint.dialect === 'hf' && checkpoint.config instanceof Config && !!projectorOfConfig(checkpoint.config);
}

interface Planned {
  readonly target: Target;
  readonly plan: Plan;
  /** Set for the one whose receipt lists the projector too. */
  readonly mmproj?: string;
}

async function planEach(checkpoint: Checkpoint, targets: readonly Target[], guidance: Guidance): Promise<Planned[]> {
  const planFor = await ggufPlanner(checkpoint, targets[0] as Target, guidance);
  return targets.map((target) => ({ target, plan: planFor(target) }));
}

/** The projector goes with the first quantized type, beside which it is F16. */
async function planWithTower(request: Request, targets: readonly Target[], guidance: Guidance): Promise<Planned[]> {
  const { checkpoint, location, name, stored, options } = request;
  const host =
    targets.find(({ preset }) => encodingOf(preset?.base ?? 'F32').kind === 'quantized') ?? (targets[0] as Target);
  const floatType = encodingOf(host.preset?.base ?? 'F32').kind === 'quantized' ? 'F16' : host.preset?.base;
  const mmproj = ggufFileName(`mmproj-${name}`, floatType);
  let planned: Planned[] = [];
  const withProjector = await planWithProjector(
    checkpoint,
    { ...host, mmproj: path.join(location, mmproj) },
    async (text) => {
      planned = await planEach(text, targets, guidance);
      return planned[targets.indexOf(host)]?.plan as Plan;
    },
  );
  const isThere = !options.force && stored.some(({ projector, state }) => projector && state === 'whole');
  return planned.map((each) =>
    each.target === host && !isThere ? { target: host, plan: withProjector, mmproj } : each,
  );
}

function outputOf(
  { target, plan, mmproj }: Planned,
  { stored, options }: Request,
  imatrix: string | undefined,
): OwnOutput {
  const { type, sourceName, maxShardSize } = target;
  const { refine, allowRequantize, preTokenizer } = options;
  const own = plan.files.filter(({ name }) => name !== mmproj);
  return {
    name: path.basename(target.destination.path),
    names: plan.files.map(({ name }) => name),
    request: {
      command: 'convert',
      options: { to: 'gguf', type, sourceName, imatrix, refine, mmproj, maxShardSize, allowRequantize, preTokenizer },
    },
    summary: summarize(
      own.flatMap(({ tensors }) => tensors),
      own,
    ),
    dropped: plan.dropped,
    warnings: plan.warnings,
    isRemade: stored.some((quant) => quant.type === target.preset?.name && quant.state === 'lacking'),
  };
}

/** Each once, with its types unless all have it. Every receipt has its own in full. */
function mergedWarnings(planned: readonly Planned[]): Warning[] {
  const fallback = 'Some rows do not fit the usual blocks, so their tensors get wider types. Each receipt names them.';
  const all = planned.flatMap(({ target, plan }) =>
    plan.warnings.map(({ code, message }) => ({
      code,
      message: code === 'type-fallback' ? fallback : message,
      type: target.preset?.name ?? '',
    })),
  );
  return [...groupBy(all, ({ message }) => message)].flatMap(([message, members]) => {
    const types = [...new Set(members.map(({ type }) => type))];
    // A matrix is of use to the release though Q8_0 ignores it.
    if (members[0].code === 'unused-option' && types.length < planned.length) return [];
    return {
      code: members[0].code,
      message: types.length === planned.length ? message : `${listSome(types, Infinity)}: ${message}`,
    };
  });
}

interface PlannedRelease {
  readonly plan: Plan;
  readonly outputs: readonly OwnOutput[];
}

/** `presets` has at least one. */
export async function planRelease(
  request: Request,
  presets: readonly Preset[],
  guidance: Guidance,
): Promise<PlannedRelease> {
  const { checkpoint, location, name, options } = request;
  const { refine, allowRequantize, preTokenizer, maxShardSize = SHARD_BYTES } = options;
  const settings = { refine, allowRequantize, preTokenizer, maxShardSize };
  const targets = presets.map((preset) =>
    ggufTarget(checkpoint, path.join(location, ggufFileName(name, preset.name)), preset, settings),
  );
  const towerFaults: Warning[] = [];
  const withoutTower = (error: unknown): undefined => {
    if (!isRefusal(error)) throw error;
    towerFaults.push({ code: 'no-projector', message: `${error.message} The release has no projector.` });
  };
  const seeing = hasTower(checkpoint) ? await planWithTower(request, targets, guidance).catch(withoutTower) : undefined;
  const planned = seeing ?? (await planEach(checkpoint, targets, guidance));
  return {
    plan: {
      files: planned.flatMap(({ plan }) => plan.files),
      dropped: planned[0]?.plan.dropped ?? [],
      warnings: [...towerFaults, ...mergedWarnings(planned)],
      keepsNonFinite: false,
      sharesViews: true,
    },
    outputs: planned.map((each) => outputOf(each, request, guidance.matrix?.source.name)),
  };
}
