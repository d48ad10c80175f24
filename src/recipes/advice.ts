// What users are told of types: when to choose each, and which one a mistyped name means.
import { nearest } from '../text/nearest.js';

const FOR_TRAINED = 'Only for models that were trained with';

/** By a pattern for a type's name. The first match wins. */
const ADVICE: readonly (readonly [RegExp, string])[] = [
  [/^f32$/, 'Loses nothing, and is twice as large as most models need.'],
  [/^bf16$/, "Unquantized, and most models' own type."],
  [/^f16$/, 'Unquantized, for hardware without BF16. A few models overflow it.'],
  [/^q8_0$/, 'As good as unquantized, at half the size.'],
  [/^q[45]_k_l$/, 'The M mix, with the embedding and the head in Q8_0.'],
  [/^q3_k_xl$/, 'The L mix, with the embedding and the head in Q8_0.'],
  [/^q[26]_k_l$/, 'The plain K type, with the embedding and the head in Q8_0.'],
  [/^q6_k$/, 'Hardly any loss.'],
  [/^q5_k_m$/, 'Little loss. Choose it if it fits.'],
  [/^q4_k_m$/, 'The usual choice: a good balance of size and quality.'],
  [/^q[45]_k_s$/, 'A little smaller than the M mix, and a little worse.'],
  [/^iq4_xs$/, 'Nearly as good as Q4_K_S, and smaller.'],
  [/^iq4_nl$/, 'For rows that are no multiple of 256, and quick on Arm.'],
  [/^q4_0$/, 'An older type, which is quick on Arm and some GPUs.'],
  [/^q[45]_[01]$/, 'An older type. The K type of its size is better.'],
  [/^q3_k_[sml]$/, 'A clear loss, for when four bits do not fit.'],
  [/^iq3_(s|m)$/, 'Better than Q3_K at its size, but slower on a CPU.'],
  [/^iq3_/, 'A clear loss. It needs an importance matrix.'],
  [/^q2_k$/, 'A large loss. Only for large models.'],
  [/^(iq2_|q2_k_s)/, 'A large loss. Only for large models, with an importance matrix.'],
  [/^iq1_/, 'A last resort for the largest models, with an importance matrix.'],
  [/^mxfp4_moe$/, 'For experts that were trained in MXFP4, as those of gpt-oss were.'],
  [/^(tq\d_0|q2_0)$/, `${FOR_TRAINED} ternary weights.`],
  [/^q1_0$/, `${FOR_TRAINED} binary weights.`],
  [/^mlx-4bit/, 'The usual choice on a Mac. It is much better with --imatrix.'],
  [/^mlx-[23]bit/, 'A large loss. Use --imatrix.'],
  [/^mlx-[56]bit/, 'Little loss.'],
  [/^mlx-8bit/, 'As good as unquantized, at half the size.'],
  [/^mlx-/, "MLX's small floats, for GPUs that multiply them directly."],
  [/^bnb-nf4$/, 'For transformers, and for fine-tuning with QLoRA.'],
  [/^bnb-fp4$/, 'Like bnb-nf4, and usually a little worse.'],
  [/^fp8$/, 'The usual choice for vLLM and SGLang on Ada, Hopper and later GPUs.'],
  [/^fp8-block$/, "DeepSeek's and Qwen's FP8. It needs sides that are multiples of 128."],
  [/^w8a16/, 'Hardly any loss, for servers whose GPUs lack FP8.'],
  [/^w4a16/, 'Four bits for servers, on most GPUs. It is better with --imatrix.'],
  [/^nvfp4a16$/, 'The best four bits for servers. Use --refine or --imatrix.'],
  [/^mxfp4a16$/, 'A little smaller than nvfp4a16, and worse.'],
];

export function adviceOn(type: string): string {
  return ADVICE.find(([pattern]) => pattern.test(type.toLowerCase()))?.[1] ?? '';
}

const bare = (type: string): string => type.toLowerCase().replace(/[^a-z\d]/g, '');

/** Other tools' names, without punctuation. */
const SYNONYMS: Readonly<Record<string, string>> = {
  fp16: 'f16',
  float16: 'f16',
  half: 'f16',
  fp32: 'f32',
  float32: 'f32',
  float: 'f32',
  bfloat16: 'bf16',
  nf4: 'bnb-nf4',
  fp4: 'bnb-fp4',
  nvfp4: 'nvfp4a16',
  mxfp4: 'mxfp4a16',
  fp8dynamic: 'fp8',
};

/** The types that a word may have meant, among those named. There are several for a bare width, such as `4bit`. */
export function meantTypes(word: string, types: readonly string[]): string[] {
  const typed = bare(word);
  const [, bits] = /^(?:q|int)?(\d)(?:bits?)?$/.exec(typed) ?? [];
  const ofWidth = [[`q${bits}_k_m`, `q${bits}_k`, `q${bits}_0`], [`mlx-${bits}bit`], [`w${bits}a16`]];
  const meant = bits ? ofWidth : [[Object.hasOwn(SYNONYMS, typed) ? (SYNONYMS[typed] as string) : '']];
  const known = meant.flatMap((choices) => choices.find((choice) => types.includes(choice)) ?? []);
  const closest = nearest(typed, types, (type) => [bare(type)]);
  return known.length > 0 || closest === undefined ? known : [closest];
}
