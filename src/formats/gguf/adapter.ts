// A GGUF that holds a LoRA: its pairs of factors, and what llama.cpp demands of them.
import { type Checkpoint, type GgufCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { metadataString } from '../../containers/gguf/values.js';
import { groupBy } from '../../group-by.js';
import type { Weight } from '../../tensor/weight.js';
import { counted, formatShape } from '../../text/phrases.js';
import type { Finding, Outcome } from '../shared/examine-findings.js';

export const ALPHA_KEY = 'adapter.lora.alpha';
export const INVOCATION_KEY = 'adapter.alora.invocation_tokens';
/** Its A has a row for each token, to be looked up. Any other A has a row for each step of the rank. */
export const GGUF_EMBEDDING = 'token_embd.weight';

const FACTOR = /\.lora_[ab]$/;
/** The converter copies these from some adapters, and llama.cpp passes over them. */
const NORM = /_norm\.weight$/;

interface Pair {
  /** The model's weight that it changes. */
  readonly name: string;
  readonly a: Weight | undefined;
  readonly b: Weight | undefined;
}

export function isGgufAdapter({ dialect, metadata }: Checkpoint): boolean {
  return dialect === 'gguf' && metadataString(metadata, 'general.type') === 'adapter';
}

export function pairsOf({ weights }: GgufCheckpoint): Pair[] {
  const factors = [...weights.keys()].filter((name) => FACTOR.test(name));
  const names = [...groupBy(factors, (name) => name.replace(FACTOR, '')).keys()];
  return names.map((name) => ({ name, a: weights.get(`${name}.lora_a`), b: weights.get(`${name}.lora_b`) }));
}

function faultOf({ name, a, b }: Pair): [code: string, fault: string] | undefined {
  if (!a || !b) return ['missing-tensor', `lacks ${name}.lora_${a ? 'b' : 'a'}, the other factor of a pair`];
  const rank = name === GGUF_EMBEDDING ? a.shape.at(-1) : (a.shape.at(-2) ?? 1);
  if (rank === b.shape.at(-1) && (a.shape.at(-3) ?? 1) === (b.shape.at(-3) ?? 1)) return undefined;
  return [
    'bad-shape',
    `has factors of ${formatShape(a.shape)} and ${formatShape(b.shape)} for ${name}, which make no product`,
  ];
}

/** All that can be checked without the model. */
export function checkAdapter(checkpoint: GgufCheckpoint): Outcome {
  const about = (code: string, fault: string, tensor?: string): Finding => ({
    code,
    message: `${locationOf(checkpoint)} ${fault}, so llama.cpp will refuse it. Convert the adapter again.`,
    tensor,
  });
  const pairs = pairsOf(checkpoint);
  const isLora = metadataString(checkpoint.metadata, 'adapter.type') === 'lora';
  const strangers = [...checkpoint.weights.keys()].filter((name) => !FACTOR.test(name) && !NORM.test(name));
  const findings = [
    ...(isLora ? [] : [about('bad-adapter', 'does not have "lora" as its adapter.type')]),
    ...strangers.map((name) => about('unexpected-tensor', `has ${name}, which is no factor of a LoRA`, name)),
    ...pairs.flatMap((pair) => {
      const fault = faultOf(pair);
      return fault ? [about(...fault, (pair.a ?? pair.b)?.name)] : [];
    }),
  ];
  return { findings, detail: `the names and ranks of ${counted(pairs.length, 'pair')} of factors` };
}
