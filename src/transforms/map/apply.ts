// Runs a map's steps over a checkpoint's weights. No value is read.

import type { Warning } from '../../errors.js';
import { encodingOf } from '../../tensor/encoding.js';
import { viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { nearest, segmentRuns } from '../../text/nearest.js';
import { describeTensors, groupDigits } from '../../text/phrases.js';
import type { MapStep, Pattern, Template } from './parse.js';
import { cast, joined, type MappedTensor, type Matched, renamed, split, transposed } from './steps.js';

/** How many tensors a map may add by splitting. */
const MAX_ADDED_TENSORS = 500_000;

type DroppedTensor = { readonly tensor: MappedTensor; readonly reason: string };

export interface Mapped {
  /** In the source's order. */
  readonly tensors: readonly MappedTensor[];
  readonly dropped: readonly DroppedTensor[];
  readonly warnings: readonly Warning[];
}

export interface Mapping extends Mapped {
  /** The map file's name, or `identity`. */
  readonly name: string;
}

/** A tensor belongs to the first pattern that covers its name. A step without patterns takes every tensor. */
function matchesOf(tensors: readonly MappedTensor[], { patterns }: MapStep): Matched[] {
  if (patterns.length === 0) return tensors.map((tensor) => ({ tensor, pattern: 0, captures: [] }));
  const matches: Matched[] = [];
  for (const tensor of tensors) {
    for (let pattern = 0; pattern < patterns.length; pattern++) {
      const captures = patterns[pattern]?.match(tensor.name);
      if (!captures) continue;
      matches.push({ tensor, pattern, captures });
      break;
    }
  }
  return matches;
}

function idleHint(pattern: Pattern, names: readonly string[]): string {
  const closest = nearest(pattern.text.replaceAll('\\', ''), names);
  if (closest === undefined) return 'No tensor is left by then.';
  if (names.some((name) => pattern.match(name))) return 'The patterns before it take all that it covers.';
  const holdsMatch = (name: string): boolean =>
    segmentRuns(name.slice(0, 200)).some((inner) => pattern.match(inner) ?? pattern.match(`${inner}.`));
  // Looking inside every name of a large model would take seconds.
  const holder = [closest, ...names.slice(0, 200)].find(holdsMatch);
  if (holder) return `It is found within ${holder}, but a pattern covers a whole name: add .* for the rest.`;
  return `The nearest name by then is ${closest}.`;
}

function checkNotIdle(step: MapStep, matches: readonly Matched[], tensors: readonly MappedTensor[]): void {
  const used = new Set(matches.map(({ pattern }) => pattern));
  const index = step.patterns.findIndex((_, pattern) => !used.has(pattern));
  const idle = step.patterns[index];
  if (!idle || step.written.optional) return;
  const names = tensors.map(({ name }) => name);
  const remedy = 'Mend it, or give the step "optional: true".';
  const key = step.kind === 'prefix' ? 'match' : step.kind;
  throw step.fault(`the pattern ${idle.text} matches no tensor. ${idleHint(idle, names)} ${remedy}`, key, index);
}

function resultsOf(matches: readonly Matched[], step: MapStep): (match: Matched) => MappedTensor[] {
  switch (step.kind) {
    case 'rename':
      return ({ tensor, captures }) => [renamed(tensor, (step.names[0] as Template).fill(captures), step)];
    case 'prefix':
      return ({ tensor }) => [renamed(tensor, step.written.prefix + tensor.name, step)];
    case 'drop':
      return () => [];
    case 'cast':
      return ({ tensor }) => [cast(tensor, step)];
    case 'transpose':
      return ({ tensor }) => [transposed(tensor, step)];
    case 'split':
      return (match) => split(match, step);
    case 'concatenate':
    case 'stack': {
      const wholes = joined(matches, step);
      return ({ tensor }) => wholes.get(tensor) ?? [];
    }
  }
}

function uncastWarnings(matches: readonly Matched[], step: MapStep): Warning[] {
  const opaque = matches.map(({ tensor }) => tensor).filter(({ view }) => encodingOf(view.dtype).kind === 'opaque');
  const message = `${step.place()}: only floats and quantized weights are cast, not ${describeTensors(opaque)}.`;
  return opaque.length > 0 ? [{ code: 'not-cast', message }] : [];
}

export function applyMap(weights: Iterable<Weight>, steps: readonly MapStep[]): Mapped {
  let tensors = [...weights].map(
    (weight): MappedTensor => ({ name: weight.name, view: viewOf(weight), sources: [weight], depth: 0, pieces: 1 }),
  );
  const most = tensors.length + MAX_ADDED_TENSORS;
  const dropped: DroppedTensor[] = [];
  const warnings: Warning[] = [];
  for (const step of steps) {
    const matches = matchesOf(tensors, step);
    checkNotIdle(step, matches, tensors);
    if (step.kind === 'cast') warnings.push(...uncastWarnings(matches, step));
    if (step.kind === 'drop') {
      const reason = step.written.reason ?? `dropped by ${step.place()}`;
      for (const { tensor } of matches) dropped.push({ tensor, reason });
    }
    const resultOf = resultsOf(matches, step);
    const results: MappedTensor[] = [];
    let next = 0;
    for (const tensor of tensors) {
      if (matches[next]?.tensor !== tensor) results.push(tensor);
      else for (const result of resultOf(matches[next++] as Matched)) results.push(result);
      if (results.length > most) throw step.fault(`a map may add ${groupDigits(MAX_ADDED_TENSORS)} tensors at most.`);
    }
    tensors = results;
  }
  return { tensors, dropped, warnings };
}
