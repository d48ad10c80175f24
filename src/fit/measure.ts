// Runs as many trials as the time limit allows.
import { throwIfAborted } from '../errors.js';
import { ExtraInputs } from '../run/inputs.js';
import { keyOf } from './cache.js';
import type { SensitivityContext } from './context.js';
import { findPerplexity } from './measure-perplexity.js';
import { type Measurements, measurementsFrom } from './measure-record.js';
import { nextProbe, probesOf } from './measure-schedule.js';
import { passagesOf } from './measure-text.js';
import { Trials } from './measure-trials.js';
import { outlineOf } from './prior-groups.js';

/** Raised when the groups, or the way in which a trial is run, change. */
const METHOD_VERSION = 1;
/** Node's timers fire at once when given more. */
const MAX_TIMER_MS = 2 ** 31 - 1;

async function readText(file: string, { options, warnings }: SensitivityContext): Promise<string> {
  const inputs = new ExtraInputs({ signal: options.signal, warn: (warning) => warnings.add([warning]) });
  try {
    return passagesOf((await inputs.text(file)).text);
  } finally {
    await inputs.close();
  }
}

/** Whether each third of each role has had a trial of its own. */
function isComplete({ names, trials }: Measurements): boolean {
  const roles = probesOf(
    names.map((name) => ({ name, bytes: 0 })),
    outlineOf(names),
  );
  return names.length > 0 && nextProbe(roles, trials, Number.POSITIVE_INFINITY) === undefined;
}

/** Yields all that is known after each trial. `deadline` is by `performance.now()`. */
async function* runTrials(
  runner: Trials,
  known: Measurements,
  deadline: number,
  { options }: SensitivityContext,
): AsyncGenerator<Measurements> {
  const { bytes, tensors, changes, trialSeconds } = await runner.prepare();
  const names = tensors.map(({ name }) => name);
  const roles = probesOf(tensors, outlineOf(names));
  const groups = roles.reduce((sum, { parts }) => sum + parts.length, 0);
  const startedAt = performance.now();
  let { trials } = known;
  for (let done = 0; ; done++) {
    const trialMs = done === 0 ? 1000 * trialSeconds : (performance.now() - startedAt) / done;
    const affordable = Math.floor((deadline - performance.now()) / trialMs);
    const probe = nextProbe(roles, trials, affordable);
    if (!probe) return;
    const left = Math.max(1, Math.min(affordable, groups - trials.length));
    options.onProgress?.({ doneBytes: done * bytes, totalBytes: (done + left) * bytes });
    const probed = [...changes].filter(([name]) => probe.names.includes(name));
    const divergence = await runner.divergenceOf(probed);
    const errors = Object.fromEntries(probed.map(([name, { error }]) => [name, error]));
    trials = [...trials, { role: probe.role, third: probe.third, divergence, errors }];
    yield { ...known, names, trials };
  }
}

/** Each trial is cached as it ends, so a run that was stopped, or that had less time, is carried on. */
export async function measure(context: SensitivityContext, textFile: string, seconds: number): Promise<Measurements> {
  const { options, cache } = context;
  const text = await readText(textFile, context);
  const recordName = `trials-${keyOf([METHOD_VERSION, text, options.preTokenizer])}`;
  let known = measurementsFrom(cache.read(recordName));
  if (isComplete(known) || known.seconds >= seconds) return known;

  const program = findPerplexity(options.llamaCpp);
  const deadline = performance.now() + 1000 * seconds;
  const timeUp = AbortSignal.timeout(Math.min(Math.ceil(1000 * seconds), MAX_TIMER_MS));
  const signal = options.signal ? AbortSignal.any([options.signal, timeUp]) : timeUp;
  const runner = new Trials(context, { program, text, textName: textFile, signal });
  try {
    for await (known of runTrials(runner, known, deadline, context)) cache.write(recordName, known);
  } catch (error) {
    throwIfAborted(options.signal);
    if (!timeUp.aborted) throw error;
  } finally {
    runner.close();
  }
  if (known.trials.length > 0) cache.write(recordName, { ...known, seconds });
  return known;
}
