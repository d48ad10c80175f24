// A tensor's sensitivity is its prior, times what the trials on its group found the prior to be out by.

import type { Checkpoint } from '../checkpoint/checkpoint.js';
import { partialGgufModel, partialHfModel } from '../checkpoint/model.js';
import { unlessFault, type Warning, WeightsmithError, warningIf } from '../errors.js';
import { findPerplexity } from '../llama-cpp/perplexity.js';
import { valuesOf } from '../run/read-values.js';
import { sourceNames, type View } from '../tensor/view.js';
import { isJsonObject } from '../text/json.js';
import { counted, describeTensors } from '../text/phrases.js';
import { type FitContext, keyOf, type MeasuredTensor, type SensitivityOptions } from './context.js';
import type { Measurements } from './measure.js';
import { groupOf, outlineOf, priorOf, type Scope, servesAsHead } from './prior.js';

/**
 * Stands for the mean square of the last norm's output: the root of the mean of gain⁴. That is gain² where all gains
 * are alike, and more where a few stand out, as their channels tend to have large inputs too.
 */
async function meanSquareAfter(norm: View, { checkpoint, cache, options }: FitContext): Promise<number> {
  const recordName = `last-norm-${keyOf(norm)}`;
  const known = cache.read(recordName);
  if (isJsonObject(known) && typeof known.meanSquare === 'number') return known.meanSquare;

  const weights = sourceNames(norm).flatMap((name) => checkpoint.weights.get(name) ?? []);
  const [stored] = (await valuesOf(weights, options.signal)).values();
  const offset = norm.map === 'add-one' ? 1 : 0;
  const squares = Array.from(stored?.values ?? [], (value) => (value + offset) * (value + offset));
  const meanSquare = Math.sqrt(squares.reduce((sum, square) => sum + square * square, 0) / squares.length);
  cache.write(recordName, { meanSquare });
  return meanSquare;
}

/** What the model multiplies the head's output by. */
function logitScaleOf(checkpoint: Checkpoint): number {
  const model = unlessFault(() =>
    checkpoint.dialect === 'gguf' ? partialGgufModel(checkpoint) : partialHfModel(checkpoint),
  );
  const setting = model?.architecture.text.settings.find(({ onLogits }) => onLogits);
  const value = (setting && Number(model?.config.get(setting.config))) || 1;
  return setting?.onLogits === 'divides' ? 1 / value : value;
}

/**
 * The variance that a relative error of 1 in the head would add to a logit, or undefined where it cannot be told.
 * It goes with the size of the head's weights and of its input, which differs twenty-fold between models.
 */
async function logitVarianceOf(head: MeasuredTensor, context: FitContext): Promise<number | undefined> {
  const { space } = context;
  const rowSquares = head.valueSquares / (head.shape[0] ?? 1);
  const norm = space.tensors.map((tensor) => space.inGguf(tensor)).find((each) => each?.name === 'output_norm.weight');
  // Importances are the mean squares of the input, so a weighted sum has them already.
  const inputSquares = head.isWeighted ? 1 : norm && (await meanSquareAfter(norm.view, context));
  const variance = rowSquares * (inputSquares ?? 0) * logitScaleOf(context.checkpoint) ** 2;
  return variance > 0 && Number.isFinite(variance) ? variance : undefined;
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
  if (measure !== undefined) findPerplexity(llamaCpp, '--measure');
}

function median(values: readonly number[]): number | undefined {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}

export function correctionsFrom({ names, trials }: Measurements, logitVariance?: number): Correction[] {
  const outline = outlineOf(names);
  return trials.flatMap(({ role, third, divergence, errors }) => {
    const cap = MAX_OVER_MEDIAN * (median(Object.values(errors)) ?? 0);
    let predicted = 0;
    for (const [name, error] of Object.entries(errors))
      predicted += priorOf(name, outline, logitVariance) * Math.min(error, cap);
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
  const prior = trials > 0 ? 'the prior, rescaled,' : 'the prior';
  const gaps = [
    ...(coarse > 0 ? [`${counted(coarse, 'tensor')} went by role alone, not by depth`] : []),
    ...(guessed.length > 0 ? [`${prior} stands in for ${describeTensors(guessed)}`] : []),
  ];
  const found = `After ${counted(trials, 'trial')} within the limit of ${seconds} s, ${gaps.join(', and ')}.`;
  const remedy = 'A higher --time-limit carries on with any trials that are left.';
  return warningIf(gaps.length > 0, 'measure-partial', `${found} ${remedy}`);
}

/** By name, what each tensor's error is multiplied by to give its cost. */
export async function sensitivitiesFor(
  tensors: readonly MeasuredTensor[],
  context: FitContext,
): Promise<ReadonlyMap<string, number>> {
  const { options, warnings } = context;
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
