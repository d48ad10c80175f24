// How much KL divergence a unit of error costs, where nothing has been measured. Tensors with one role, in one third of
// the depth, share a figure. docs/reference/fit.md has the reasoning.
import { roleOf } from '../tensor/roles.js';

/** The first match wins. Each role has GGUF's name for it, and then those of transformers and mlx-lm. */
const ROLE_PATTERNS = [
  ['output', /^output\.|(^|\.)lm_head\./],
  ['token_embd', /^token_embd\.|(^|\.)(embed_tokens|wte)\./],
  ['position_embd', /^position_embd\.|(^|\.)wpe\./],
  ['ffn_gate_inp', /\.(ffn_gate_inp\w*|gate|router|shared_expert_gate)\./],
  ['ffn_down_shexp', /\.(ffn_down_shexp|shared_experts?\.down_proj)\./],
  ['ffn_up_shexp', /_shexp\.|\.shared_experts?\./],
  ['ffn_down_exps', /\.ffn_down_exps\.|\.(switch_mlp|experts)\.(.*\.)?(down_proj|w2)\b/],
  ['ffn_up_exps', /_exps\.|\.(switch_mlp|experts)\./],
  ['attn_q', /\.(attn_q|q_proj)\./],
  ['attn_k', /\.(attn_k|k_proj)\./],
  ['attn_v', /\.(attn_v|v_proj)\./],
  ['attn_qkv', /\.(attn_qkv|qkv_proj|in_proj_qkv|c_attn|Wqkv)\./],
  ['attn_gate', /\.(attn_gate|in_proj_z)\./],
  ['ssm_alpha', /\.(ssm_alpha|ssm_beta|in_proj_a|in_proj_b)\./],
  ['ssm_out', /\.(ssm_out|linear_attn\.out_proj)\./],
  ['attn_output', /\.(attn_output|o_proj|out_proj|attn\.c_proj)\./],
  ['ffn_gate', /\.(ffn_gate|gate_proj)\./],
  ['ffn_up', /\.(ffn_up|up_proj|gate_up_proj|c_fc)\./],
  ['ffn_down', /\.(ffn_down|down_proj|mlp\.c_proj)\./],
] as const;

type FitRole = (typeof ROLE_PATTERNS)[number][0] | 'vision' | 'other';
type Third = 0 | 1 | 2;

/** The tensors of one trial: a group or, with no third, all that have the role. */
export interface Scope {
  readonly role: FitRole;
  readonly third?: Third;
}

/** What a tensor's group and its prior depend on, besides its name. */
export interface Outline {
  readonly layers: number;
  readonly roles: ReadonlySet<FitRole>;
}

function fitRoleOf(name: string): FitRole {
  if (roleOf(name) === 'vision') return 'vision';
  return ROLE_PATTERNS.find(([, pattern]) => pattern.test(name))?.[0] ?? 'other';
}

function layerOf(name: string): number | undefined {
  const digits = /(?:^|\.)(\d+)\./.exec(name)?.[1];
  return digits === undefined || roleOf(name) === 'vision' ? undefined : Number(digits);
}

export function outlineOf(names: readonly string[]): Outline {
  const layers = names.reduce((most, name) => Math.max(most, (layerOf(name) ?? 0) + 1), 1);
  return { layers, roles: new Set(names.map(fitRoleOf)) };
}

/** A tensor outside the layers counts as in the middle. */
export function groupOf(name: string, { layers }: Outline): Required<Scope> {
  const layer = layerOf(name);
  const third = layer === undefined ? 1 : (Math.min(2, Math.floor((3 * (layer + 0.5)) / layers)) as Third);
  return { role: fitRoleOf(name), third };
}

type ByThird = readonly [first: number, middle: number, last: number];

// Printed by bench/derive-prior.js, from SmolLM2-135M-Instruct, gpt2 and granite-4.0-350m.
export const PER_LOGIT_VARIANCE = 0.33;
/** A layer's tensor has this value over the number of layers. */
export const MEASURED = {
  attn_k: [2, 1.7, 1.5],
  attn_output: [2.4, 1.2, 0.87],
  attn_q: [1.5, 1.4, 0.87],
  attn_v: [4, 2.3, 1.9],
  ffn_down: [5.5, 3, 5.4],
  ffn_gate: [3.9, 2.3, 2.4],
  ffn_up: [4.2, 2.9, 4.4],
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

/** For a head whose input is unknown: that of SmolLM2-135M-Instruct, with no importances. */
const TIED_EMBEDDING = 8.2;
/** An embedding that is only looked up adds its error to the stream once, as one layer does, and not to every logit. */
const LOOKUP_SHARE = 0.1;

const isMeasured = (role: FitRole): role is MeasuredRole => role in MEASURED;

export function measuredRolesOf(role: Exclude<FitRole, OuterRole>, { roles }: Outline): readonly MeasuredRole[] {
  // With no gate beside it, the matrix is either fused with the gate or does the work of both.
  if (role === 'ffn_up' && !roles.has('ffn_gate')) return ['ffn_gate', 'ffn_up'];
  return isMeasured(role) ? [role] : STANDS_FOR[role];
}

export function servesAsHead(name: string, outline: Outline): boolean {
  const { role } = groupOf(name, outline);
  return role === 'output' || (role === 'token_embd' && !outline.roles.has('output'));
}

/** @param logitVariance As sensitivity.ts estimates it. */
export function priorOf(name: string, outline: Outline, logitVariance?: number): number {
  const { role, third } = groupOf(name, outline);
  if (servesAsHead(name, outline)) return logitVariance ? PER_LOGIT_VARIANCE * logitVariance : TIED_EMBEDDING;
  if (role === 'output' || role === 'token_embd' || role === 'position_embd') return LOOKUP_SHARE * TIED_EMBEDDING;
  return measuredRolesOf(role, outline).reduce((sum, each) => sum + MEASURED[each][third], 0) / outline.layers;
}
