// `diff`: pairs the weights of two checkpoints, and compares those, the settings and the tokenizers.

import path from 'node:path';
import { type Checkpoint, type Dialect, locationOf, originOf, weightSources } from '../../checkpoint/checkpoint.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { anyMatters, type SettingDifference } from '../../formats/shared/examine.js';
import { groupBy } from '../../group-by.js';
import { checkJobOptions, type Job, openSource, type WarningLog, withJob } from '../../run/job.js';
import type { SizedTensor } from '../../run/summary.js';
import { sortNaturally } from '../../text/order.js';
import { describeTensors } from '../../text/phrases.js';
import { Comparer, type Side } from './compare.js';
import { type Judged, type Judgements, judge } from './judge.js';
import { DIFF_OPTIONS, type DiffOptions } from './options.js';
import { type Alignment, align, areKin, explainUnpaired, openSides, type Piece, type Unpaired } from './pairing.js';
import { compareConfigs } from './settings.js';
import { addTally, Tally } from './tally.js';
import { compareTokenizers } from './tokenizer.js';
import { allowedError, cosineOf, isMismatch, relativeError, type Verdict, type WeightComparison } from './verdict.js';

export interface Comparison {
  readonly a: { readonly origin: string; readonly dialect: Dialect };
  readonly b: { readonly origin: string; readonly dialect: Dialect };
  /** Whether a weight is different or missing, or a setting that matters differs. The command then exits with 1. */
  readonly differs: boolean;
  readonly weights: readonly WeightComparison[];
  /** Null if they could not be compared. */
  readonly config: readonly SettingDifference[] | null;
  readonly tokenizer: readonly SettingDifference[] | null;
  readonly warnings: readonly Warning[];
}

const WORST_FIRST: readonly Verdict[] = ['different', 'close', 'identical'];

/** Of the pieces of one weight. A stack is as bad as its worst expert. */
function pairedFinding(pieces: [Piece, ...Piece[]], judgements: Judgements, tolerance?: number): WeightComparison {
  const [{ weight, counterpart }] = pieces;
  const judged = pieces.map((piece) => judgements.get(piece) as Judged);
  const status = WORST_FIRST.find((each) => judged.some(({ verdict }) => verdict === each)) as Verdict;
  const total = new Tally();
  for (const { tally } of judged) if (tally) addTally(total, tally);
  const errors = total.count > 0 && {
    relativeError: relativeError(total),
    largestError: total.largestError,
    cosine: cosineOf(total),
    allowedError: tolerance ?? allowedError(total),
  };
  return {
    name: weight.name,
    status,
    relativeError: status === 'identical' ? 0 : null,
    ...errors,
    nameInB: counterpart?.name,
    dtypeA: weight.dtype,
    dtypeB: counterpart?.dtype,
    ...judged.find(({ cause }) => cause)?.cause,
  };
}

function unpairedFinding(side: Side, { weight, leftOut, proof }: Unpaired, judged: Judgements): WeightComparison {
  const type = side === 'a' ? { dtypeA: weight.dtype } : { dtypeB: weight.dtype };
  const finding = { name: weight.name, status: `only-in-${side}`, relativeError: null, ...type } as const;
  if (!proof || judged.get(proof)?.verdict !== 'different')
    return leftOut === undefined ? finding : { ...finding, leftOut };
  const explanation = proof.counterpart
    ? `The other side uses its embedding as the head, and ${weight.name} differs from that.`
    : "It differs from what the other side's config gives.";
  return { ...finding, explanation };
}

/** Warns of tensors that are not compared as weights, and refuses two models that cannot be paired at all. */
function checkPairing({ a, b, pieces }: Alignment, warnings: WarningLog): void {
  const haveOneDialect = a.checkpoint.dialect === b.checkpoint.dialect;
  const unknown = [a, b].find(({ model }) => !model);
  // Each format has its own names, so that none is shared says nothing of the models.
  if (unknown && pieces.length === 0 && !haveOneDialect) {
    const found = `${locationOf(a.checkpoint)} and ${locationOf(b.checkpoint)} cannot be compared`;
    const cause = `their formats name tensors differently, and the architecture of ${locationOf(unknown.checkpoint)} is not known`;
    throw new WeightsmithError('unknown-architecture', `${found}: ${cause}. Compare two copies in one format.`);
  }
  for (const { checkpoint } of [a, b]) {
    const sign = quantizationSign(checkpoint);
    const message = `${locationOf(checkpoint)} is quantized in a way that is not decoded (${sign}), so its tensors are compared as they are stored.`;
    if (sign !== undefined) warnings.add([{ code: 'not-decoded', message }]);
  }
  if (haveOneDialect || areKin(a, b)) return;
  const found = `A is in the ${a.checkpoint.dialect} dialect and B in ${b.checkpoint.dialect}, and they share no known architecture`;
  warnings.add([{ code: 'compared-by-name', message: `${found}, so tensors are paired by name alone.` }]);
}

async function compareWeights(alignment: Alignment, job: Job<DiffOptions>): Promise<WeightComparison[]> {
  const { options, warnings } = job;
  const { a, b, pieces, onlyInA, onlyInB } = alignment;
  const [loneA, loneB] = [explainUnpaired(onlyInA, a, b, 'a'), explainUnpaired(onlyInB, b, a, 'b')];
  const comparer = new Comparer({ a: weightSources(a.checkpoint), b: weightSources(b.checkpoint) }, options);
  const proofs = [...loneA, ...loneB].flatMap(({ proof }) => proof ?? []);
  const judged = await judge(comparer, [...pieces, ...proofs], options.tolerance);

  const nonFinite = new Set(pieces.flatMap((piece) => (judged.get(piece)?.tally?.sharedNonFinite ? piece.weight : [])));
  if (nonFinite.size > 0) {
    const message = `Both sides have the same NaN or infinite values in ${describeTensors([...nonFinite])}.`;
    warnings.add([{ code: 'non-finite', message }]);
  }
  const groups = [...groupBy(pieces, ({ weight }) => weight.name).values()];
  const paired = groups.map((group) => pairedFinding(group, judged, options.tolerance));
  const inA = [...paired, ...loneA.map((each) => unpairedFinding('a', each, judged))];
  const inB = loneB.map((each) => unpairedFinding('b', each, judged));
  return [inA, inB].flatMap((findings) => sortNaturally(findings, ({ name }) => name));
}

async function compare(first: Checkpoint, second: Checkpoint, job: Job<DiffOptions>): Promise<Comparison> {
  const { warnings } = job;
  const [a, b] = await openSides(first, second, warnings);
  const alignment = align(a, b);
  checkPairing(alignment, warnings);
  const config = await compareConfigs(a, b, warnings);
  const tokenizer = await compareTokenizers(a, b, job);
  const weights = await compareWeights(alignment, job);
  return {
    a: { origin: originOf(first), dialect: first.dialect },
    b: { origin: originOf(second), dialect: second.dialect },
    differs: weights.some(isMismatch) || anyMatters([...(config ?? []), ...(tokenizer ?? [])]),
    weights,
    config,
    tokenizer,
    warnings: warnings.all,
  };
}

/** A comparison with each side's shapes and sizes, for the page. */
export interface ComparedWeights {
  readonly comparison: Comparison;
  /** Their origins, or if those are alike, enough of their paths to tell them apart. */
  readonly labels: readonly [a: string, b: string];
  readonly inA: ReadonlyMap<string, SizedTensor>;
  readonly inB: ReadonlyMap<string, SizedTensor>;
}

/** Two paths without the folders that they share. */
function distinctEnds(a: string, b: string): [string, string] {
  const [first = [], second = []] = [a, b].map((each) => path.resolve(each).split(path.sep));
  const shared = first.findIndex((segment, index) => segment !== second[index]);
  return [first.slice(shared).join('/'), second.slice(shared).join('/')];
}

async function mapped(checkpoint: Checkpoint, { options: { map }, inputs }: Job<DiffOptions>): Promise<Checkpoint> {
  if (map === undefined || map === null) return checkpoint;
  const { applyMapFile } = await import('../../transforms/map/index.js');
  return (await applyMapFile(checkpoint, map, inputs)).checkpoint;
}

export async function diffWithWeights(a: string, b: string, options: DiffOptions): Promise<ComparedWeights> {
  checkJobOptions(options, DIFF_OPTIONS);
  const { tolerance } = options;
  if (tolerance !== undefined && !(Number.isFinite(tolerance) && tolerance >= 0)) {
    const message = `--tolerance must be a relative error of zero or more, such as 0.01, not ${tolerance}.`;
    throw new WeightsmithError('usage', message);
  }
  return withJob(options, async (job) => {
    const [first, second] = [await mapped(await openSource(job, a), job), await openSource(job, b)];
    const comparison = await compare(first, second, job);
    const origins = [comparison.a.origin, comparison.b.origin] as const;
    const areAlike = origins[0] === origins[1] && !a.includes('://');
    return { comparison, labels: areAlike ? distinctEnds(a, b) : origins, inA: first.weights, inB: second.weights };
  });
}

/**
 * Compares two checkpoints in any formats: every weight, the settings and the tokenizer.
 * A difference is a result, and not an error.
 *
 * @param a A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`. Errors are relative to it.
 * @param b The same.
 */
export async function diff(a: string, b: string, options: DiffOptions = {}): Promise<Comparison> {
  return (await diffWithWeights(a, b, options)).comparison;
}
