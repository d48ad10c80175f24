// Finds the stored weights of each rule of a tensor map, and says what is wrong where some are missing or left over.

import { MAX_TENSORS } from '../containers/stored-tensor.js';
import { WeightsmithError } from '../errors.js';
import type { Architecture } from '../models/shared/architecture.js';
import { customClasses } from '../models/shared/assumptions.js';
import { expertName, type Form, type Rule, type Side, sideOf, usualForm } from '../models/shared/rules.js';
import type { Dropped } from '../tensor/draft.js';
import { hasShape, type Weight } from '../tensor/weight.js';
import { Config } from '../text/config.js';
import { limitExceeded } from '../text/limits.js';
import { counted, listSome } from '../text/phrases.js';
import { type Checkpoint, type HfCheckpoint, locationOf } from './checkpoint.js';
import { fusedShape } from './fused-experts.js';
import { mergedForms } from './merged.js';

/** A rule with what is stored for it. */
export interface Match {
  readonly rule: Rule;
  /** Which of the rule's forms the checkpoint has. */
  readonly form: Form;
  /** One for each of the form's names, or for each expert where they are stored apart. */
  readonly weights: readonly Weight[];
}

/** Finds a weight by a name in the tensor map. */
export type Finder = (name: string) => Weight | undefined;

/** The form in which a rule's weights seem to be stored, and the names under which they are then expected. */
function storedForm({ experts, shapes }: Rule, side: Side, find: Finder): { form: Form; names: readonly string[] } {
  const firstNames = ({ names }: Form): string[] => names.map((name) => expertName(name, 0));
  const present = side.read.filter((form) => firstNames(form).some(find));
  // Experts may be transposed or not under one name.
  const fits = ({ names, fused }: Form): boolean => {
    const weight = find(names[0] as string);
    return !!weight && !!fused && hasShape(weight, fusedShape(experts ?? 0, shapes[0] ?? [], fused));
  };
  const form = present.find(fits) ?? present.find(({ fused }) => fused) ?? present[0];
  if (!form) return { form: usualForm(side), names: firstNames(usualForm(side)) };
  if (!experts || form.fused) return { form, names: form.names };
  return { form, names: Array.from({ length: experts }, (_, expert) => expertName(form.names[0] as string, expert)) };
}

/** Whether all of a rule's experts are stored. */
export function isComplete({ rule, form, weights }: Match): boolean {
  return weights.length === (form.fused ? 1 : (rule.experts ?? form.names.length));
}

/** Also gives the names that are missing, and the stored ones that no rule takes. */
export function matchRules(checkpoint: Checkpoint, rules: readonly Rule[], find: Finder) {
  const unclaimed = new Set(checkpoint.weights.values());
  const matches: Match[] = [];
  const missing: string[] = [];
  const merged = mergedForms(rules, checkpoint.dialect === 'gguf' ? checkpoint.weights.keys() : []);
  for (const rule of rules) {
    const within = merged.get(rule);
    const { form, names } = storedForm(rule, within ? sideOf(within) : rule[checkpoint.dialect], find);
    const weights: Weight[] = [];
    for (const name of names) {
      const weight = find(name);
      // Only a merged tensor or one of fused experts serves more than one rule.
      if (weight && (unclaimed.delete(weight) || form.fused || form.merged)) weights.push(weight);
      else if (!rule.optional) missing.push(name);
    }
    if (missing.length > MAX_TENSORS) {
      const remedy = 'Check that it belongs to these weights.';
      throw limitExceeded(`The config of ${locationOf(checkpoint)}`, MAX_TENSORS, 'tensors', remedy);
    }
    // An expert can be checked without the others, but half of a split tensor cannot be put together.
    if (weights.length >= form.names.length) matches.push({ rule, form, weights });
    else for (const weight of weights) unclaimed.add(weight);
  }
  return { matches, missing, unclaimed: [...unclaimed].map(({ name }) => name) };
}

export function missingTensors(
  checkpoint: Checkpoint,
  { label }: Architecture,
  names: readonly string[],
  remedy = 'Check that the download is complete, and that the config belongs to these weights.',
): WeightsmithError {
  const found = `${locationOf(checkpoint)} lacks ${counted(names.length, 'tensor')} that this ${label} model needs`;
  return new WeightsmithError('missing-tensor', `${found}: ${listSome(names)}. ${remedy}`);
}

/** Where a stored name is the absent one with more before it or within it, says so. */
export function renamingAdvice({ weights }: HfCheckpoint, absent: string): string | undefined {
  const wanted = absent.replace(/^(model|transformer)\./, '').split('.');
  const longer = [...weights.keys()].find((name) => {
    const shared = name.split('.').filter((segment) => wanted.includes(segment));
    return name !== absent && shared.join() === wanted.join() && !/(^|\.)(mtp|vis\w+)\./.test(name);
  });
  return longer && `It has ${longer}, so they seem to be stored under other names. Rename them with --map.`;
}

/** Throws if there are any. */
export function refuseUnexpected(
  checkpoint: Checkpoint,
  { label }: Architecture,
  names: readonly string[],
  remedy: string,
): void {
  if (names.length === 0) return;
  const found = `${locationOf(checkpoint)} has ${counted(names.length, 'tensor')} that this ${label} model has no place for`;
  throw new WeightsmithError('unexpected-tensor', `${found}: ${listSome(names)}. ${remedy}`);
}

/** What a quantizer or an adapter keeps in a module, and without which the module's weight means something else. */
const COMPANION = /scale|zero|g_idx|absmax|quant|biases|SCB|codebook|lora|adapter|modules_to_save|weight_(mask|[gv])$/;

/** transformers loads a model in spite of tensors that it has no place for. This refuses those that may matter. */
export function passOver(
  checkpoint: HfCheckpoint,
  architecture: Architecture,
  extras: readonly string[],
  matches: readonly Match[],
): Dropped[] {
  if (extras.length === 0) return [];
  const refuse = (names: readonly string[], remedy: string): void =>
    refuseUnexpected(checkpoint, architecture, names, remedy);

  const [custom] = checkpoint.config instanceof Config ? customClasses(architecture, checkpoint.config) : [];
  if (custom) refuse(extras, `Its own code (${custom}) may need them. If not, drop them with --map.`);

  // transformers stacks all of a layer's experts, and so cannot pass over one.
  const stackOf = (name: string): string | undefined => /^.*\.experts\./.exec(name)?.[0];
  const stacks = new Set(matches.flatMap(({ weights }) => stackOf(weights[0]?.name ?? '') ?? []));
  const experts = extras.filter((name) => stacks.has(stackOf(name) ?? ''));
  refuse(experts, 'Check that the config belongs to these weights.');

  const modules = new Set(matches.flatMap(({ weights }) => weights.map(({ name }) => name.replace(/\.weight$/, ''))));
  const companions = extras.filter((name) => {
    const segments = name.split('.');
    const inner = segments.findIndex((_, length) => modules.has(segments.slice(0, length).join('.')));
    return inner > 0 && COMPANION.test(segments.slice(inner).join('.'));
  });
  refuse(
    companions,
    'They change the weight beside them. Check that the config names its quantization, and that adapters are merged.',
  );

  return extras.map((name) => {
    const lacked = name.endsWith('.bias') ? 'such biases' : 'place for them';
    const reason = `config.json gives this ${architecture.label} model no ${lacked}, so transformers passes over them too`;
    return { name, reason };
  });
}
