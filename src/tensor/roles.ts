// What a tensor is for. A tensor map declares that; without one it can only be guessed from the name.

/** A bias has the role of its matrix. */
export type Role =
  | 'embedding'
  | 'position-embedding'
  | 'head'
  | 'norm'
  | 'attention-q'
  | 'attention-k'
  | 'attention-v'
  | 'attention-qkv'
  | 'attention-output'
  | 'feed-forward'
  | 'convolution'
  /** A vector of a recurrent layer, such as its rates of decay. */
  | 'state'
  /** A value at which a layer clips its input or its output. It may be infinite. */
  | 'bound'
  /** Any other linear layer. */
  | 'projection'
  | 'router'
  | 'expert'
  /** Weighs the shared expert against the routed ones. */
  | 'shared-expert-gate'
  /** A router that is a linear layer like any other, so that no converter keeps it more precise. */
  | 'linear-router'
  /** An expert that is a linear layer wherever it is stored apart. transformers fuses the others as it loads them. */
  | 'linear-expert';

const NOT_LINEAR: readonly Role[] = [
  'embedding',
  'position-embedding',
  'norm',
  'convolution',
  'state',
  'bound',
  'router',
  'expert',
];

/** Whether transformers makes a linear layer of it, which a quantizer can replace. */
export function isLinear(role: Role): boolean {
  return !NOT_LINEAR.includes(role);
}

/** The usual names of the layers that a quantizer treats otherwise. The first match wins. */
const USUAL_NAMES: readonly (readonly [Role, RegExp])[] = [
  ['embedding', /embed|_emb\.|(^|\.)(wte|wpe|shared|emb|relative_attention_bias)\.weight$/i],
  ['norm', /norm\.weight$/i],
  ['head', /(^|\.)(lm_head|classifier|score|qa_outputs|cls)\.|^(output|head|proj_out|vocab_projector)\.weight$/],
  ['router', /\.(gate|router)\.weight$/],
  ['shared-expert-gate', /\.shared_expert_gate\.weight$/],
  ['expert', /\.experts\./],
];

/** A matrix's declared role. For one that is in no tensor map, the name has to tell. */
export function roleOfMatrix({ name, role }: { readonly name: string; readonly role?: Role }): Role {
  return role ?? USUAL_NAMES.find(([, pattern]) => pattern.test(name))?.[0] ?? 'projection';
}

/** The first match wins. The patterns cover the usual names of both dialects, in architectures with no tensor map too. */
const ROLE_PATTERNS = [
  ['vision', /(^|\.)(visual|vision_\w+|multi_modal_projector)\.|^(v|mm)\./],
  ['norm', /(norm|ln_\w+|\bln\d*|norm_?[\df]+)\.(weight|bias|gamma|beta)$/i],
  ['output head', /(^|\.)lm_head\.|^output\./],
  ['embedding', /embed|embd|(^|\.)(wte|wpe|shared)\./],
  ['experts', /experts\.|_exps\.|switch_mlp\./],
  ['attention', /attn|attention|\.ssm_/i],
  ['feed-forward', /mlp|ffn|feed_forward|moe|intermediate|output\.dense|DenseReluDense|\.fc\d\./],
] as const;

type RoleGroup = (typeof ROLE_PATTERNS)[number][0] | 'other';

/** The group under which a report lists a tensor, as far as its name tells. No conversion depends on it. */
export function roleOf(name: string): RoleGroup {
  return ROLE_PATTERNS.find(([, pattern]) => pattern.test(name))?.[0] ?? 'other';
}

/** A role, or a pattern for names where no role tells the matrices apart. */
export type MatrixKind = Role | RegExp;

export function isMatrixOf(
  kinds: readonly MatrixKind[] | undefined,
  matrix: { readonly name: string; readonly role?: Role },
): boolean {
  return (
    kinds?.some((kind) => (kind instanceof RegExp ? kind.test(matrix.name) : kind === roleOfMatrix(matrix))) ?? false
  );
}
