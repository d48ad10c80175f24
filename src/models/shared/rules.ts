// The rules of a tensor map. A rule ties some tensors of transformers to the tensors that hold the same values in each
// other dialect, which may be more or fewer.

import { shapesAfter } from '../../tensor/rearrange.js';
import type { Role } from '../../tensor/roles.js';
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';

/** Says that a tensor holds all experts of a layer. Each has `matrices` in it, and `place` is that of the one meant. */
export interface FusedExperts {
  readonly place: number;
  readonly matrices: number;
  /** Set where the experts follow each other along the rows, with no axis of their own. */
  readonly isFlat?: boolean;
  /** Set where each expert's matrices are joined along the rows, and then transposed as one. */
  readonly isTransposed?: boolean;
  /** Set where the matrices give a row each in turn. */
  readonly alternates?: boolean;
  /** Set where transformers also loads the tensor in MXFP4, as `_blocks` and `_scales` whose rows are the matrices'. */
  readonly hasBlocks?: boolean;
}

/** One way in which a dialect stores a rule's values. */
export interface Form {
  /** Where experts are stored apart, `*` stands for an expert's number. */
  readonly names: readonly string[];
  /** From transformers' tensors to these. Experts take none. */
  readonly steps?: readonly Step[];
  /** For each name, where they do not all have the rule's role. */
  readonly roles?: readonly Role[];
  readonly fused?: FusedExperts;
  /** Set where the tensor also holds the rows of other rules. */
  readonly merged?: { readonly firstRow: number; readonly totalRows: number };
  /** Set where GGUF has no tensor for it, but a list under this key with a number for each layer. */
  readonly metadataKey?: string;
  /** Set where that list is instead the whole of one tensor of 64-bit integers. */
  readonly listsIntegers?: boolean;
}

/** A rule in one dialect. */
export interface Side {
  readonly written: Form;
  readonly read: readonly Form[];
}

export interface Rule {
  readonly role: Role;
  /** Of transformers' tensors, or of one expert. */
  readonly shapes: readonly (readonly number[])[];
  readonly hf: Side;
  readonly gguf: Side;
  readonly mlx: Side;
  /** How many experts each have such a matrix. */
  readonly experts?: number;
  readonly optional?: boolean;
  /** A flag in config.json, without which transformers has no such tensor. */
  readonly onlyWith?: string;
  /** What to tell the user of a GGUF that lacks it, where the cause is known. */
  readonly ifNotInGguf?: string;
}

/** A side whose forms are all read. */
export function sideOf(written: Form, ...others: readonly Form[]): Side {
  return { written, read: [written, ...others] };
}

/** The form with the experts apart, if the dialect has one. */
export function usualForm({ read, written }: Side): Form {
  return read.find(({ fused }) => !fused) ?? written;
}

/** What a rule is known by: the name of its first tensor in transformers. */
export function ruleName(rule: Rule): string {
  return usualForm(rule.hf).names[0] as string;
}

export function expertName(pattern: string, expert: number): string {
  return pattern.replace('*', String(expert));
}

/** One tensor in every dialect. `steps` lead to GGUF's. */
export function tensor(role: Role, hf: string, gguf: string, shape: readonly number[], steps?: readonly Step[]): Rule {
  const inHf = sideOf({ names: [hf] });
  return { role, shapes: [shape], hf: inHf, gguf: sideOf({ names: [gguf], steps }), mlx: inHf };
}

/** The same for a module's `.weight`. */
export function weight(role: Role, hf: string, gguf: string, shape: readonly number[], steps?: readonly Step[]): Rule {
  return tensor(role, `${hf}.weight`, `${gguf}.weight`, shape, steps);
}

/** A layer's tensor of one value, which GGUF keeps in its metadata. `key` has no prefix. */
export function inMetadata(hf: string, key: string, shape: readonly number[]): Rule {
  return { ...tensor('state', hf, key, shape), gguf: sideOf({ names: [key], metadataKey: key }) };
}

/** A vector of 64-bit integers, which GGUF keeps in its metadata under the whole of `key`. */
export function integersInMetadata(hf: string, key: string, length: number): Rule {
  return {
    ...tensor('state', hf, key, [length]),
    gguf: sideOf({ names: [key], metadataKey: key, listsIntegers: true }),
  };
}

/** A tensor that GGUF stores as several, and mlx-lm too if it has names for them. */
export function split(
  whole: Omit<Rule, 'gguf'>,
  steps: readonly Step[],
  names: { readonly gguf: readonly string[]; readonly mlx?: readonly string[] },
): Rule {
  const mlx = names.mlx ? sideOf({ names: names.mlx, steps }, ...whole.mlx.read) : whole.mlx;
  return { ...whole, gguf: sideOf({ names: names.gguf, steps }), mlx };
}

/** Tensors that GGUF stores as one, end to end along the rows, each after its own steps. It may also have them apart. */
export function joined(role: Role, gguf: string, members: readonly Rule[]): Rule {
  const shapes = members.flatMap((member) => member.shapes);
  const roles = members.map((member) => member.role);
  const inHf = sideOf({ names: members.map(ruleName), roles });
  const steps = members.flatMap((member, only) => (member.gguf.written.steps ?? []).map((step) => ({ ...step, only })));
  const apart: Form = { names: members.flatMap((member) => member.gguf.written.names), steps, roles };
  const sizes = shapesAfter(shapes, steps).map(([rows = 1]) => rows);
  const whole: Form = { names: [gguf], steps: [...steps, { kind: 'concatenate', axis: 0, sizes }] };
  return { role, shapes, hf: inHf, gguf: sideOf(whole, apart), mlx: inHf };
}

export function optional(rule: Rule): Rule {
  return { ...rule, optional: true };
}

function renamed({ written, read }: Side, rename: (name: string) => string): Side {
  const renamedForm = (form: Form): Form => ({ ...form, names: form.names.map(rename) });
  return { written: renamedForm(written), read: read.map(renamedForm) };
}

export function withNames(rule: Rule, inHf: (name: string) => string, inGguf: (name: string) => string): Rule {
  return { ...rule, hf: renamed(rule.hf, inHf), gguf: renamed(rule.gguf, inGguf), mlx: renamed(rule.mlx, inHf) };
}

/** For a family that has other names than a shared block, in transformers and mlx-lm alike. */
export function renamedInHf(rules: readonly Rule[], rename: (name: string) => string): Rule[] {
  return rules.map((rule) => withNames(rule, rename, (name) => name));
}

/** For a tensor that transformers may save under another name. */
export function alsoReadAs(rule: Rule, name: string): Rule {
  return { ...rule, hf: { ...rule.hf, read: [...rule.hf.read, { names: [name] }] } };
}

/** For a tensor that mlx-lm renames as it loads it. Both names are read. */
export function alsoInMlxAs(rule: Rule, name: string): Rule {
  return { ...rule, mlx: sideOf({ names: [name] }, ...rule.mlx.read) };
}

/** The `.bias` that goes with a matrix, and takes the same steps. */
export function biasOf(matrix: Rule): Rule {
  const asBias = (name: string): string => name.replace(/weight$/, 'bias');
  return { ...withNames(matrix, asBias, asBias), shapes: matrix.shapes.map((shape) => shape.slice(0, 1)) };
}

/** Puts the prefixes before every name in the rules. mlx-lm's take that of transformers. */
export function under(hfPrefix: string, ggufPrefix: string, rules: readonly Rule[]): Rule[] {
  const inHf = (name: string): string => hfPrefix + name;
  const inGguf = (name: string): string => ggufPrefix + name;
  return rules.map((rule) => withNames(rule, inHf, inGguf));
}

/** Repeats rules under `hfPrefix.N.` and `blk.N.`. */
export function inLayers(hfPrefix: string, layers: readonly number[], rules: readonly Rule[]): Rule[] {
  return layers.flatMap((layer) => under(`${hfPrefix}.${layer}.`, `blk.${layer}.`, rules));
}

/** llama.cpp loads 512 at most. The limit keeps a wrong config from building a huge tensor map. */
const MAX_COUNT = 4096;

/** How many layers, experts or heads a config key counts. */
export function boundedCount(config: Config, key: string): number {
  const count = config.size(key);
  if (count > MAX_COUNT) throw config.fault(key, `at most ${MAX_COUNT}`);
  return count;
}

/** The numbers of the layers that a config key counts. */
export function layerNumbers(config: Config, key: string): number[] {
  return Array.from({ length: boundedCount(config, key) }, (_, layer) => layer);
}
