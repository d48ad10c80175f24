// How much KL divergence a unit of error costs, where nothing has been measured. docs/reference/fit.md says why.
import { type FitRole, groupOf, type Outline } from './prior-groups.js';

type ByThird = readonly [first: number, middle: number, last: number];

// Printed by bench/derive-prior.js, from SmolLM2-135M-Instruct. A layer's tensor has this value over the number of layers.
const TIED_EMBEDDING = 8.2;
export const PER_LOGIT_VARIANCE = 0.21;
const MEASURED = {
  attn_k: [1, 1.2, 1.9],
  attn_output: [1.5, 1.2, 0.92],
  attn_q: [0.65, 1, 0.8],
  attn_v: [2.2, 2.1, 2.2],
  ffn_down: [3.7, 3.8, 8.5],
  ffn_gate: [2.4, 1.7, 2.9],
  ffn_up: [2.4, 2.3, 8.1],
} as const satisfies Partial<Record<FitRole, ByThird>>;

type MeasuredRole = keyof typeof MEASURED;
type OuterRole = 'output' | 'token_embd' | 'position_embd';

/** Any other role counts as the sum of those whose work it does. */
const STANDS_FOR: Readonly<Record<Exclude<FitRole, MeasuredRole | OuterRole>, readonly MeasuredRole[]>> = {
  attn_qkv: ['attn_q', 'attn_k', 'attn_v'],
  attn_gate: ['attn_v'],
  ssm_alpha: ['attn_k'],
  ssm_out: ['attn_output'],
  ffn_gate_inp: ['ffn_down'],
  ffn_up_exps: ['ffn_up'],
  ffn_down_exps: ['ffn_down'],
  ffn_up_shexp: ['ffn_up'],
  ffn_down_shexp: ['ffn_down'],
  vision: ['ffn_up'],
  other: ['ffn_up'],
};

/** A table that is only looked up adds its error to the stream once, as one layer does, and not to every logit. */
const LOOKUP_SHARE = 0.1;

const isMeasured = (role: FitRole): role is MeasuredRole => role in MEASURED;

function subtensorsOf(role: Exclude<FitRole, OuterRole>, { roles }: Outline): readonly MeasuredRole[] {
  // With no gate beside it, the matrix is either fused with the gate or does the work of both.
  if (role === 'ffn_up' && !roles.has('ffn_gate')) return ['ffn_gate', 'ffn_up'];
  return isMeasured(role) ? [role] : STANDS_FOR[role];
}

export function servesAsHead(name: string, outline: Outline): boolean {
  const { role } = groupOf(name, outline);
  return role === 'output' || (role === 'token_embd' && !outline.roles.has('output'));
}

/** @param logitVariance As prior-head.ts estimates it. Without it, a head counts as that of the measured model. */
export function priorOf(name: string, outline: Outline, logitVariance?: number): number {
  const { role, third } = groupOf(name, outline);
  if (servesAsHead(name, outline)) return logitVariance ? PER_LOGIT_VARIANCE * logitVariance : TIED_EMBEDDING;
  if (role === 'output' || role === 'token_embd' || role === 'position_embd') return LOOKUP_SHARE * TIED_EMBEDDING;
  return subtensorsOf(role, outline).reduce((sum, part) => sum + MEASURED[part][third], 0) / outline.layers;
}
