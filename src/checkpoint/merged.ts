// Matrices that read the same input may be stored in a GGUF as one, end to end along the rows. llama.cpp loads them
// either way, so this holds for every tensor map that has them apart.

import type { Form, Rule } from '../models/shared/rules.js';
import { shapesAfter } from '../tensor/rearrange.js';

/** By a merged module's name within a block, the modules that it holds, in order. Their biases merge alike. */
const MERGES: ReadonlyMap<string, readonly string[]> = new Map([
  ['attn_qkv', ['attn_q', 'attn_k', 'attn_v']],
  ['attn_qkv_gate', ['attn_qkv', 'attn_gate']],
  ['ssm_beta_alpha', ['ssm_beta', 'ssm_alpha']],
]);

function rowsOf({ shapes, gguf }: Rule): number {
  const [shape] = shapesAfter(shapes, gguf.written.steps ?? []);
  return shape?.[0] ?? 1;
}

function formsWithin(name: string, members: readonly Rule[]): [Rule, Form][] {
  const totalRows = members.reduce((sum, member) => sum + rowsOf(member), 0);
  let end = 0;
  return members.map((member) => {
    const firstRow = end;
    end += rowsOf(member);
    return [member, { ...member.gguf.written, names: [name], merged: { firstRow, totalRows } }];
  });
}

/** The forms of the rules whose tensors lie within one of these stored ones. */
export function mergedForms(rules: readonly Rule[], storedNames: Iterable<string>): Map<Rule, Form> {
  const single = rules.filter(({ gguf }) => gguf.written.names.length === 1);
  const byName = new Map(single.map((rule) => [rule.gguf.written.names[0], rule]));
  const forms = [...storedNames].flatMap((name) => {
    const [, block, module = '', suffix] = /^(blk\.\d+)\.(\w+)\.(weight|bias)$/.exec(name) ?? [];
    const modules = MERGES.get(module) ?? [];
    const members = modules.flatMap((each) => byName.get(`${block}.${each}.${suffix}`) ?? []);
    return members.length === modules.length ? formsWithin(name, members) : [];
  });
  return new Map(forms);
}
