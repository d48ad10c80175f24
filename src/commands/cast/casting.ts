import { WeightsmithError } from '../../errors.js';
import { TORCH_DTYPES } from '../../tensor/encoding.js';

/** Two float types, in capitals. */
export interface Casting {
  readonly from: string;
  readonly to: string;
}

/** As MTPLX spells them. */
export const SHORT_NAMES: ReadonlyMap<string, string> = new Map(
  Object.entries({ F32: 'fp32', F16: 'fp16', BF16: 'bf16' }),
);

function floatType(text: string, flag: string): string {
  const spelling = text.toLowerCase();
  const type = [...SHORT_NAMES.keys()].find((name) =>
    [name.toLowerCase(), SHORT_NAMES.get(name), TORCH_DTYPES.get(name)].includes(spelling),
  );
  if (type === undefined) throw new WeightsmithError('usage', `${flag} takes f32, f16 or bf16, not "${text}".`);
  return type;
}

export function parseCasting(from = 'bf16', to = 'f16'): Casting {
  const casting = { from: floatType(from, '--from'), to: floatType(to, '--to') };
  if (casting.from !== casting.to) return casting;
  throw new WeightsmithError('usage', `--from and --to are both ${casting.to.toLowerCase()}. Give the other one too.`);
}
