// `diff`: pairs the weights of two checkpoints, and compares those, the settings and the tokenizers.
import { type Checkpoint, type Dialect, locationOf, originOf, weightSources } from '../../checkpoint/checkpoint.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { anyMatters, type SettingDifference } from '../../formats/shared/examine-settings.js';
import { groupBy } from '../../group-by.js';
import { checkJobOptions, type Job, openSource, withJob } from '../../run/job.js';
import type { SizedTensor } from '../../run/summary.js';
import { sortNaturally } from '../../text/order.js';
import { describeTensors } from '../../text/phrases.js';
import { Comparer } from './compare.js';
import { isMismatch, pairedFinding, unpairedFinding, type WeightComparison } from './findings.js';
import { compareGeneration } from './generation.js';
import { type Judged, judge } from './judge.js';
import { DIFF_OPTIONS, type DiffOptions } from './options.js';
import { type Alignment, align, explainUnpaired } from './pairing.js';
import { compareSettings, compareSideFiles } from './settings.js';
import { type Compared, openSide } from './sides.js';
import { compareTokenizers } from './tokenizer.js';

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

function pairingWarnings(a: Compared, b: Compared): Warning[] {
  const warnings = [a, b].flatMap(({ checkpoint }) => {
    const sign = quantizationSign(checkpoint);
    const message = `${locationOf(checkpoint)} is quantized in a way that is not decoded (${sign}), so its tensors are compared as they are stored.`;
    return sign === undefined ? [] : [{ code: 'not-decoded', message }];
  });
  const haveOneTensorMap = a.model !== undefined && a.model.architecture === b.model?.architecture;
  if (haveOneTensorMap || a.checkpoint.dialect === b.checkpoint.dialect) return warnings;
  const found = `A is in the ${a.checkpoint.dialect} dialect and B in ${b.checkpoint.dialect}, and they share no known architecture`;
  return [...warnings, { code: 'compared-by-name', message: `${found}, so tensors are paired by name alone.` }];
}

/** Each format has its own names, so that none is shared says nothing of the models. */
function refuseIncomparable(a: Compared, b: Compared, { pieces }: Alignment): void {
  const unknown = [a, b].find(({ model }) => !model);
  if (!unknown || pieces.length > 0 || a.checkpoint.dialect === b.checkpoint.dialect) return;
  const found = `${locationOf(a.checkpoint)} and ${locationOf(b.checkpoint)} cannot be compared`;
  const cause = `their formats name tensors differently, and the architecture of ${locationOf(unknown.checkpoint)} is not known`;
  throw new WeightsmithError('unknown-architecture', `${found}: ${cause}. Compare two copies in one format.`);
}

async function compareWeights(
  a: Compared,
  b: Compared,
  { pieces, onlyInA, onlyInB }: Alignment,
  { options, warnings }: Job<DiffOptions>,
): Promise<WeightComparison[]> {
  const [loneA, loneB] = [explainUnpaired(onlyInA, a, b, 'a'), explainUnpaired(onlyInB, b, a, 'b')];
  const comparer = new Comparer({ a: weightSources(a.checkpoint), b: weightSources(b.checkpoint) }, options);
  const proofs = [...loneA, ...loneB].flatMap(({ proof }) => proof ?? []);
  const judged = await judge(comparer, [...pieces, ...proofs], options.tolerance);

  const nonFinite = new Set(
    pieces.filter((piece) => judged.get(piece)?.tally?.sharedNonFinite).map(({ weight }) => weight),
  );
  if (nonFinite.size > 0) {
    const message = `Both sides have the same NaN or infinite values in ${describeTensors([...nonFinite])}.`;
    warnings.add([{ code: 'non-finite', message }]);
  }
  const paired = [...groupBy(pieces, ({ weight }) => weight.name).values()].map((group) =>
    pairedFinding(
      group[0],
      group.map((piece) => judged.get(piece) as Judged),
      options.tolerance,
    ),
  );
  const inA = [...paired, ...loneA.map((each) => unpairedFinding('a', each, judged))];
  const inB = loneB.map((each) => unpairedFinding('b', each, judged));
  return [inA, inB].flatMap((findings) => sortNaturally(findings, ({ name }) => name));
}

async function compare(first: Checkpoint, second: Checkpoint, job: Job<DiffOptions>): Promise<Comparison> {
  const { options, warnings } = job;
  const [a, b] = [await openSide(first, warnings), await openSide(second, warnings)];
  const alignment = align(a, b);
  refuseIncomparable(a, b, alignment);
  warnings.add(pairingWarnings(a, b));
  const settings = compareSettings(a, b, warnings);
  const config = settings && [...settings, ...(await compareGeneration(a, b)), ...(await compareSideFiles(a, b))];
  const tokenizer = await compareTokenizers(a, b, warnings, options.signal);
  const weights = await compareWeights(a, b, alignment, job);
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
  readonly inA: ReadonlyMap<string, SizedTensor>;
  readonly inB: ReadonlyMap<string, SizedTensor>;
}

export async function diffWithWeights(a: string, b: string, options: DiffOptions): Promise<ComparedWeights> {
  checkJobOptions(options, DIFF_OPTIONS);
  const { tolerance } = options;
  if (tolerance !== undefined && !(Number.isFinite(tolerance) && tolerance >= 0)) {
    const message = `--tolerance must be a relative error of zero or more, such as 0.01, not ${tolerance}.`;
    throw new WeightsmithError('usage', message);
  }
  return withJob(options, async (job) => {
    const [first, second] = [await openSource(job, a), await openSource(job, b)];
    return { comparison: await compare(first, second, job), inA: first.weights, inB: second.weights };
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
