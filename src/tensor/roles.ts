/** The first match wins. The patterns cover the usual names of both dialects, in architectures with no table too. */
const ROLE_PATTERNS = [
  ['vision', /(^|\.)(visual|vision_\w+|multi_modal_projector)\.|^(v|mm)\./],
  ['norm', /(norm|ln_\w+|\bln\d*|norm_?[\df]+)\.(weight|bias|gamma|beta)$/i],
  ['output head', /(^|\.)lm_head\.|^output\./],
  ['embedding', /embed|embd|(^|\.)(wte|wpe|shared)\./],
  ['experts', /experts\.|_exps\.|switch_mlp\./],
  ['attention', /attn|attention|\.ssm_/i],
  ['feed-forward', /mlp|ffn|feed_forward|moe|intermediate|output\.dense|DenseReluDense|\.fc\d\./],
] as const;

type Role = (typeof ROLE_PATTERNS)[number][0] | 'other';

/** What a tensor is for, as far as its name tells. For reports only: no conversion depends on it. */
export function roleOf(name: string): Role {
  return ROLE_PATTERNS.find(([, pattern]) => pattern.test(name))?.[0] ?? 'other';
}
