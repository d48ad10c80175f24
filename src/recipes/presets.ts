/** What llama.cpp's presets ask about a model. */
export interface ModelTraits {
  readonly architecture: string;
  readonly layers: number;
  /** Query heads for each key and value head. */
  readonly queriesPerKey: number;
  readonly experts: number;
  readonly hasImportance: boolean;
}

/** Where a tensor stands among those of its kind. */
export interface Place {
  readonly index: number;
  readonly count: number;
}

/** Gives the type that replaces the preset's base type, if any does. */
type Upgrade = (place: Place, model: ModelTraits) => string | undefined;

/** One of llama-quantize's type names: a base type, and where it spends more bits. */
export interface Preset {
  readonly name: string;
  /** GGUF's `general.file_type`. */
  readonly fileType: number;
  readonly base: string;
  readonly attentionValue?: Upgrade;
  readonly attentionOutput?: Upgrade;
  readonly feedForwardDown?: Upgrade;
  /** Whether the attention output of a model with exactly eight experts becomes Q5_K. */
  readonly favoursEightExperts?: true;
  /** Whether its base type is refused without an importance matrix. */
  readonly needsImportance?: true;
  /** Whether only experts get its base type, and all else Q8_0. */
  readonly onlyExperts?: true;
}

const isFalcon = (model: ModelTraits): boolean => model.architecture === 'falcon';
const inFirst = (parts: number, { index, count }: Place): boolean => index < Math.floor(count / parts);

/** The first and last eighth of the layers, and every third one between. */
function isSensitive(place: Place): boolean {
  const inLastEighth = place.index >= Math.floor((7 * place.count) / 8);
  return inFirst(8, place) || inLastEighth || (place.index - Math.floor(place.count / 8)) % 3 === 2;
}

const always =
  (type: string): Upgrade =>
  () =>
    type;
const whereSensitive =
  (type: string): Upgrade =>
  (place) =>
    isSensitive(place) ? type : undefined;
const exceptFalcon =
  (type: string): Upgrade =>
  (_, model) =>
    isFalcon(model) ? undefined : type;
const q5kButFalconQ4k: Upgrade = (_, model) => (isFalcon(model) ? 'Q4_K' : 'Q5_K');

const whereGrouped =
  (type: string): Upgrade =>
  (_, model) =>
    model.queriesPerKey >= 4 ? type : undefined;
const earlyWithImportance =
  (type: string): Upgrade =>
  (place, model) =>
    inFirst(8, place) && model.hasImportance ? type : undefined;

const IQ4_MIX = {
  attentionValue: whereGrouped('Q5_K'),
  feedForwardDown: (place, model) => (inFirst(8, place) && !model.hasImportance ? 'Q5_K' : undefined),
  favoursEightExperts: true,
} satisfies Partial<Preset>;

function q3kmDown(place: Place, model: ModelTraits): string | undefined {
  if (inFirst(16, place)) return 'Q5_K';
  return !isFalcon(model) || isSensitive(place) ? 'Q4_K' : undefined;
}

function q4kmDown(place: Place, model: ModelTraits): string | undefined {
  if (isFalcon(model) && inFirst(16, place)) return 'Q6_K';
  if (!isSensitive(place)) return undefined;
  return isFalcon(model) ? 'Q5_K' : 'Q6_K';
}

export const PRESETS: readonly Preset[] = [
  { name: 'F32', fileType: 0, base: 'F32' },
  { name: 'F16', fileType: 1, base: 'F16' },
  { name: 'BF16', fileType: 32, base: 'BF16' },
  { name: 'Q8_0', fileType: 7, base: 'Q8_0' },
  { name: 'Q4_0', fileType: 2, base: 'Q4_0', feedForwardDown: earlyWithImportance('Q4_1') },
  { name: 'Q4_1', fileType: 3, base: 'Q4_1' },
  { name: 'Q5_0', fileType: 8, base: 'Q5_0', feedForwardDown: earlyWithImportance('Q5_1') },
  { name: 'Q5_1', fileType: 9, base: 'Q5_1' },
  {
    name: 'Q2_K',
    fileType: 10,
    base: 'Q2_K',
    attentionValue: (_, model) => (model.queriesPerKey >= 4 ? 'Q4_K' : 'Q3_K'),
    attentionOutput: exceptFalcon('Q3_K'),
    feedForwardDown: always('Q3_K'),
    favoursEightExperts: true,
  },
  {
    name: 'Q2_K_S',
    fileType: 21,
    base: 'Q2_K',
    attentionValue: whereGrouped('Q4_K'),
    feedForwardDown: (place) => (inFirst(8, place) ? 'Q4_K' : undefined),
    needsImportance: true,
  },
  { name: 'Q3_K_S', fileType: 11, base: 'Q3_K', favoursEightExperts: true },
  {
    name: 'Q3_K_M',
    fileType: 12,
    base: 'Q3_K',
    attentionValue: ({ index }) => (index < 2 ? 'Q5_K' : 'Q4_K'),
    attentionOutput: exceptFalcon('Q4_K'),
    feedForwardDown: q3kmDown,
    favoursEightExperts: true,
  },
  {
    name: 'Q3_K_L',
    fileType: 13,
    base: 'Q3_K',
    attentionValue: always('Q5_K'),
    attentionOutput: q5kButFalconQ4k,
    feedForwardDown: q5kButFalconQ4k,
  },
  {
    name: 'Q4_K_S',
    fileType: 14,
    base: 'Q4_K',
    attentionValue: ({ index }) => (index < 4 ? 'Q5_K' : undefined),
    feedForwardDown: (place, model) => (inFirst(8, place) && !isFalcon(model) ? 'Q5_K' : undefined),
    favoursEightExperts: true,
  },
  {
    name: 'Q4_K_M',
    fileType: 15,
    base: 'Q4_K',
    attentionValue: whereSensitive('Q6_K'),
    feedForwardDown: q4kmDown,
    favoursEightExperts: true,
  },
  { name: 'Q5_K_S', fileType: 16, base: 'Q5_K' },
  {
    name: 'Q5_K_M',
    fileType: 17,
    base: 'Q5_K',
    attentionValue: whereSensitive('Q6_K'),
    feedForwardDown: whereSensitive('Q6_K'),
  },
  { name: 'Q6_K', fileType: 18, base: 'Q6_K' },
  { name: 'IQ4_NL', fileType: 25, base: 'IQ4_NL', ...IQ4_MIX },
  { name: 'IQ4_XS', fileType: 30, base: 'IQ4_XS', ...IQ4_MIX },
  { name: 'MXFP4_MOE', fileType: 38, base: 'MXFP4', onlyExperts: true },
];

/** `Q4_K` stands for `Q4_K_M`, as in llama-quantize. */
export function findPreset(name: string): Preset | undefined {
  const wanted = name.toUpperCase();
  return PRESETS.find((preset) => preset.name === wanted) ?? PRESETS.find((preset) => preset.name === `${wanted}_M`);
}
