// Decides which tensors each trial quantizes, and runs as many trials as the time limit allows.

import { z } from 'zod';
import { throwIfAborted } from '../errors.js';
import { groupBy } from '../group-by.js';
import { inTemporaryFolder } from '../io/files.js';
import { findPerplexity, passagesOf } from '../llama-cpp/perplexity.js';
import { ExtraInputs } from '../run/inputs.js';
import { type FitContext, keyOf } from './context.js';
import { type Background, MAX_CHUNKS, type Probed, prepareBackground } from './measure-trials.js';
import { groupOf, type Outline, outlineOf, type Scope } from './prior.js';

const trialSchema = z.object({
  role: z.custom<Scope['role']>((role) => typeof role === 'string'),
  third: z.custom<Scope['third']>().optional(),
  divergence: z.number(),
  /** Of the tensors that it quantized, by their names in the GGUF. */
  errors: z.record(z.string(), z.number()),
});

const measurementsSchema = z.object({
  /** Of every tensor that a trial can change. Empty until the model has been converted. */
  names: z.array(z.string()),
  trials: z.array(trialSchema),
  /** The longest time limit of a run that was not interrupted. */
  seconds: z.number(),
});
export type Measurements = z.infer<typeof measurementsSchema>;

interface Probe extends Scope {
  readonly names: readonly string[];
}

interface RoleProbes {
  readonly whole: Probe;
  /** The same tensors, by depth. */
  readonly thirds: readonly Probe[];
}

/** The roles with most bytes come first, since most of the budget hangs on them. */
export function probesOf(tensors: readonly Probed[], outline: Outline): RoleProbes[] {
  const grouped = tensors.map((tensor) => ({ ...tensor, ...groupOf(tensor.name, outline) }));
  const bytesOf = (members: readonly Probed[]): number => members.reduce((sum, { bytes }) => sum + bytes, 0);
  const namesOf = (members: readonly Probed[]): string[] => members.map(({ name }) => name);
  const roles = [...groupBy(grouped, ({ role }) => role).values()].sort((a, b) => bytesOf(b) - bytesOf(a));
  return roles.map((members) => {
    const { role } = members[0];
    const whole = { role, third: undefined, names: namesOf(members) };
    const byThird = [...groupBy(members, ({ third }) => String(third)).values()];
    return { whole, thirds: byThird.map((some) => ({ role, third: some[0].third, names: namesOf(some) })) };
  });
}

/**
 * Every role gets a trial before any gets more: one is split by depth only if that leaves a trial for each of the others.
 *
 * @param affordable How many more trials there is time for.
 */
export function nextProbe(roles: readonly RoleProbes[], done: readonly Scope[], affordable: number): Probe | undefined {
  if (affordable < 1) return undefined;
  const isDone = (probe: Probe): boolean =>
    done.some(({ role, third }) => role === probe.role && third === probe.third);
  const untouched = roles.filter(({ whole }) => !done.some(({ role }) => role === whole.role));
  for (const entry of roles) {
    const missing = entry.thirds.filter((probe) => !isDone(probe));
    const others = untouched.filter((other) => other !== entry).length;
    if (missing.length > 0 && missing.length + others <= affordable) return missing[0];
    if (untouched.includes(entry)) return missing.length === 1 ? missing[0] : entry.whole;
  }
  return undefined;
}

/** Raised when the groups, or the way in which a trial is run, change. */
const METHOD_VERSION = 1;
/** Node's timers fire at once when given more. */
const MAX_TIMER_MS = 2 ** 31 - 1;

async function readText(file: string, { options, warnings }: FitContext): Promise<string> {
  const inputs = new ExtraInputs({ signal: options.signal, warn: (warning) => warnings.add([warning]) });
  try {
    return passagesOf((await inputs.text(file)).text, MAX_CHUNKS);
  } finally {
    await inputs.close();
  }
}

/** Whether each third of each role has had a trial of its own. */
function isComplete({ names, trials }: Measurements): boolean {
  const tensors = names.map((name) => ({ name, bytes: 0 }));
  const roles = probesOf(tensors, outlineOf(names));
  return names.length > 0 && nextProbe(roles, trials, Number.POSITIVE_INFINITY) === undefined;
}

/** Yields all that is known after each trial. `deadline` is by `performance.now()`. */
async function* runTrials(
  background: Background,
  known: Measurements,
  deadline: number,
  { options }: FitContext,
): AsyncGenerator<Measurements> {
  const { bytes, tensors, changes, trialSeconds, divergenceOf } = background;
  const names = tensors.map(({ name }) => name);
  const roles = probesOf(tensors, outlineOf(names));
  const groups = roles.reduce((sum, { thirds }) => sum + thirds.length, 0);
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
    const divergence = await divergenceOf(probed);
    const errors = Object.fromEntries(probed.map(([name, { error }]) => [name, error]));
    trials = [...trials, { role: probe.role, third: probe.third, divergence, errors }];
    yield { ...known, names, trials };
  }
}

/** Each trial is cached as it ends, so a run that was stopped, or that had less time, is carried on. */
export async function measure(context: FitContext, textFile: string, seconds: number): Promise<Measurements> {
  const { options, cache } = context;
  const text = await readText(textFile, context);
  const recordName = `trials-${keyOf([METHOD_VERSION, text, options.preTokenizer])}`;
  let known = measurementsSchema.safeParse(cache.read(recordName)).data ?? { names: [], trials: [], seconds: 0 };
  if (isComplete(known) || known.seconds >= seconds) return known;

  const program = findPerplexity(options.llamaCpp, '--measure');
  const deadline = performance.now() + 1000 * seconds;
  const timeUp = AbortSignal.timeout(Math.min(Math.ceil(1000 * seconds), MAX_TIMER_MS));
  const signal = options.signal ? AbortSignal.any([options.signal, timeUp]) : timeUp;
  await inTemporaryFolder('measure', async (folder) => {
    try {
      const background = await prepareBackground(context, { program, text, textName: textFile, folder, signal });
      for await (known of runTrials(background, known, deadline, context)) cache.write(recordName, known);
    } catch (error) {
      throwIfAborted(options.signal);
      if (!timeUp.aborted) throw error;
    }
  });
  if (known.trials.length > 0) cache.write(recordName, { ...known, seconds });
  return known;
}
