// Proportional RoPE has the frequencies of a whole head, and turns only the fastest share of its pairs. llama.cpp turns
// every pair, so the others get a divisor that brings them to a stand.
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { pythonFloat } from '../../text/json-document.js';
import type { GgufExtra, StoredModel } from './architecture.js';
import { LLAMA3_DIVISORS, ropeExtras } from './rope.js';
import { inexpressible, ropeTheta } from './rope-from-gguf.js';

const STANDSTILL = 1e30;

/** As transformers rounds it. */
function turningPairs(share: number, headSize: number): number {
  return Math.floor((share * headSize) / 2);
}

/** llama.cpp demands the divisors, so plain RoPE gets them too. */
export function proportionalRopeExtras(rope: Config, headSize: number): GgufExtra[] {
  const isPlain = rope.text('rope_type') === 'default';
  const share = isPlain ? 1 : rope.number('partial_rotary_factor', 1);
  const factor = isPlain ? 1 : rope.number('factor', 1);
  if (share > 1) throw rope.fault('partial_rotary_factor', 'at most 1');
  if (factor === 0) throw rope.fault('factor', 'a number above zero');
  const turning = turningPairs(share, headSize);
  const values = Array.from({ length: headSize / 2 }, (_, pair) => (pair < turning ? factor : STANDSTILL));
  const scalings = new Map([['proportional', (): GgufExtra => ({})]]);
  return [...ropeExtras(rope, headSize, scalings), { constants: [{ name: LLAMA3_DIVISORS, values }] }];
}

/** The inverse: a section of `rope_parameters`. */
export function proportionalRopeFromGguf(model: StoredModel, headSize: number): JsonObject {
  const divisors = model.vectors.get(LLAMA3_DIVISORS) ?? [];
  const [factor = 1] = divisors;
  const turning = divisors.filter((divisor) => divisor < STANDSTILL).length;
  const isProportional = factor > 0 && divisors.slice(0, turning).every((divisor) => divisor === factor);
  if (divisors.length !== headSize / 2 || !isProportional) {
    throw inexpressible(model.stored, `goes with a ${LLAMA3_DIVISORS} that is not proportional RoPE`);
  }
  const share = turning / divisors.length;
  return {
    rope_type: 'proportional',
    rope_theta: ropeTheta(model),
    partial_rotary_factor: pythonFloat(
      turningPairs(share, headSize) === turning ? share : share * (1 + Number.EPSILON),
    ),
    ...(turning > 0 && factor !== 1 && { factor: pythonFloat(factor) }),
  };
}
