// A tensor's sensitivity is its prior, times what the trials on its group found the prior to be out by.
import { type Warning, WeightsmithError } from '../errors.js';
import { counted, describeTensors } from '../text/phrases.js';
import type { SensitivityContext } from './context.js';
import { findPerplexity } from './measure-perplexity.js';
import type { Measurements } from './measure-record.js';
import { priorOf, servesAsHead } from './prior.js';
import { groupOf, outlineOf, type Scope } from './prior-groups.js';
import { logitVarianceOf } from './prior-head.js';

export interface SensitivityOptions {
  /** A text file on which llama-perplexity measures this model's sensitivities, in place of the prior. */
  readonly measure?: string;
  /** The folder of llama.cpp's programs. By default they are looked for on PATH. */
  readonly llamaCpp?: string;
  /** Seconds that measuring may take. By default 900. */
  readonly timeLimit?: number;
}

const DEFAULT_SECONDS = 900;
/** The last digit that llama-perplexity prints. A group that seems to do no damage is still worth spare bits. */
const LEAST_DIVERGENCE = 1e-6;
/**
 * A few huge activations can make one tensor's weighted error forty times its neighbours', with little more damage.
 * Counted in full, it would make all the others in its group seem harmless.
 */
const MAX_OVER_MEDIAN = 2;
/** One text can make a group seem about this much more or less sensitive, against the others, than another text does. */
const TEXT_SPREAD = 3;

interface Correction extends Scope {
  readonly factor: number;
}

/** Finds the faults that need no weight read. */
export function checkSensitivityOptions({ measure, llamaCpp, timeLimit }: SensitivityOptions): void {
  if (measure === undefined && (llamaCpp ?? timeLimit) !== undefined) {
    throw new WeightsmithError('usage', '--llama-cpp and --time-limit apply only with --measure TEXT_FILE.');
  }
  if (timeLimit !== undefined && !(timeLimit > 0 && Number.isFinite(timeLimit))) {
    throw new WeightsmithError('usage', `--time-limit takes a number of seconds above zero, not ${timeLimit}.`);
  }
  if (measure !== undefined) findPerplexity(llamaCpp);
}

function median(values: readonly number[]): number | undefined {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}

export function correctionsFrom({ names, trials }: Measurements, logitVariance?: number): Correction[] {
  const outline = outlineOf(names);
  return trials.flatMap(({ role, third, divergence, errors }) => {
    const cap = MAX_OVER_MEDIAN * (median(Object.values(errors)) ?? 0);
    const costs = Object.entries(errors).map(
      ([name, error]) => priorOf(name, outline, logitVariance) * Math.min(error, cap),
    );
    const predicted = costs.reduce((sum, cost) => sum + cost, 0);
    return predicted > 0 ? [{ role, third, factor: Math.max(divergence, LEAST_DIVERGENCE) / predicted }] : [];
  });
}

/** The median, since one group that is far out says little of the others. */
function typicalFactor(corrections: readonly Correction[]): number | undefined {
  return median(corrections.map(({ factor }) => factor));
}

/** A trial speaks for one text, so it is moved halfway to the rescaled prior, but no further than a text can mislead. */
function tempered(factor: number, typical: number): number {
  const halfway = Math.sqrt(typical / factor);
  return factor * Math.min(TEXT_SPREAD, Math.max(1 / TEXT_SPREAD, halfway));
}

function shortfallWarnings(seconds: number, trials: number, coarse: number, guessed: { name: string }[]): Warning[] {
  const gaps = [
    ...(coarse > 0 ? [`${counted(coarse, 'tensor')} went by role alone, not by depth`] : []),
    ...(guessed.length > 0
      ? [`the prior${trials > 0 ? ', rescaled,' : ''} stands in for ${describeTensors(guessed)}`]
      : []),
  ];
  if (gaps.length === 0) return [];
  const found = `After ${counted(trials, 'trial')} within the limit of ${seconds} s, ${gaps.join(', and ')}.`;
  return [
    { code: 'measure-partial', message: `${found} A higher --time-limit carries on with any trials that are left.` },
  ];
}

/** By name, what each tensor's error is multiplied by to give its cost. */
export async function sensitivitiesFor(context: SensitivityContext): Promise<ReadonlyMap<string, number>> {
  const { tensors, options, warnings } = context;
  const { measure: textFile, timeLimit = DEFAULT_SECONDS } = options;
  const outline = outlineOf(tensors.map(({ name, ggufName }) => ggufName ?? name));
  const head = tensors.find(({ name, ggufName }) => servesAsHead(ggufName ?? name, outline));
  const logitVariance = head && (await logitVarianceOf(head, context));
  const priors = tensors.map(({ name, ggufName = name }) => ({
    ...groupOf(ggufName, outline),
    name,
    prior: priorOf(ggufName, outline, logitVariance),
  }));
  if (textFile === undefined) return new Map(priors.map(({ name, prior }) => [name, prior]));

  const { measure } = await import('./measure.js');
  const measurements = await measure(context, textFile, timeLimit);
  const corrections = correctionsFrom(measurements, logitVariance);
  const typical = typicalFactor(corrections) ?? 1;
  const sensitivities = new Map<string, number>();
  const guessed: { name: string }[] = [];
  let coarse = 0;
  for (const { name, role, third, prior } of priors) {
    const ofRole = corrections.filter((correction) => correction.role === role);
    const own = ofRole.find((correction) => correction.third === third);
    const found = own ?? ofRole.find((correction) => correction.third === undefined);
    if (!found) guessed.push({ name });
    else if (!own) coarse++;
    sensitivities.set(name, prior * tempered(found?.factor ?? typicalFactor(ofRole) ?? typical, typical));
  }
  warnings.add(shortfallWarnings(timeLimit, measurements.trials.length, coarse, guessed));
  return sensitivities;
}
