// Sorts tensors into the groups that share a sensitivity: a role, in a third of the depth.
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

export type FitRole = (typeof ROLE_PATTERNS)[number][0] | 'vision' | 'other';
type Third = 0 | 1 | 2;

interface Group {
  readonly role: FitRole;
  /** A tensor outside the layers counts as in the middle. */
  readonly third: Third;
}

/** The tensors of one trial: a group or, with no third, all that have the role. */
export interface Scope {
  readonly role: FitRole;
  readonly third: Third | undefined;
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

export function groupOf(name: string, { layers }: Outline): Group {
  const layer = layerOf(name);
  const third = layer === undefined ? 1 : (Math.min(2, Math.floor((3 * (layer + 0.5)) / layers)) as Third);
  return { role: fitRoleOf(name), third };
}
