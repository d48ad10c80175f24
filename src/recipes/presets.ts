// llama-quantize's presets: each is a base type, with the places where it spends more bits or fewer.
import { WeightsmithError } from '../errors.js';
import { parseType, SCHEME_TYPES } from '../quant/index.js';
import { listSome } from '../text/phrases.js';
import { meantTypes } from './advice.js';

/** What llama.cpp's presets ask about a model. */
export interface ModelTraits {
  readonly architecture: string;
  readonly layers: number;
  /** Query heads for each key and value head. */
  readonly queriesPerKey: number;
  readonly experts: number;
  readonly hasImportance: boolean;
  /** Whether the rules are those of llama.cpp b9222, in place of v0.9.0's. Only a replay asks for them. */
  readonly followsB9222: boolean;
}

/** Where a tensor stands among those of its kind, and in what model. */
export interface Place extends ModelTraits {
  readonly index: number;
  readonly count: number;
}

/** Gives the type that replaces the preset's base type, if any does. */
type Upgrade = (place: Place) => string | undefined;

export const isFalcon = ({ architecture }: ModelTraits): boolean => architecture === 'falcon';
const hasWideGqa = ({ queriesPerKey }: ModelTraits): boolean => queriesPerKey >= 4;
export const hasEightExperts = ({ experts }: ModelTraits): boolean => experts === 8;
const inFirstSixteenth = ({ index, count }: Place): boolean => index < Math.floor(count / 16);
const inFirstEighth = ({ index, count }: Place): boolean => index < Math.floor(count / 8);
const inLastEighth = ({ index, count }: Place): boolean => index >= Math.floor((7 * count) / 8);
const inTheMiddle = (place: Place): boolean => !inFirstEighth(place) && !inLastEighth(place);
const isEarlyWithImportance = (place: Place): boolean => inFirstEighth(place) && place.hasImportance;

/** The first and last eighth of the layers, and every third one between. */
function isSensitive(place: Place): boolean {
  return !inTheMiddle(place) || (place.index - Math.floor(place.count / 8)) % 3 === 2;
}

function where(holds: (place: Place) => boolean, type: string | undefined, otherwise?: string): Upgrade {
  return (place) => (holds(place) ? type : otherwise);
}

const always = (type: string): Upgrade => where(() => true, type);
const exceptFalcon = (type: string): Upgrade => where(isFalcon, undefined, type);

/** One of llama-quantize's type names: a base type, and where it spends more bits or fewer. */
export interface Preset {
  readonly name: string;
  /** GGUF's `general.file_type`. */
  readonly fileType: number;
  readonly base: string;
  /** By default Q6_K. */
  readonly head?: string;
  /** Of an embedding that does not serve as the head. By default the base type. */
  readonly embedding?: string;
  readonly attentionQuery?: Upgrade;
  readonly attentionKey?: Upgrade;
  readonly attentionValue?: Upgrade;
  readonly attentionOutput?: Upgrade;
  readonly feedForwardGateAndUp?: Upgrade;
  readonly feedForwardDown?: Upgrade;
  /** Whether the attention output of a model with exactly eight experts becomes Q5_K. */
  readonly favoursEightExperts?: true;
  /** Whether its own upgrades are all: the rules that the others share, for experts and 70B models, do not apply. */
  readonly standsAlone?: true;
  /** Whether its base type is refused without an importance matrix, though other presets make do without. */
  readonly needsImportance?: true;
  /** Whether only experts get its base type, and all else Q8_0. */
  readonly onlyExperts?: true;
  /** The type of both the embedding and the head, as llama-quantize's two flags would give it. */
  readonly tables?: string;
}

const IQ4_MIX = {
  attentionValue: where(hasWideGqa, 'Q5_K'),
  feedForwardDown: (place) => (inFirstEighth(place) && !place.hasImportance ? 'Q5_K' : undefined),
  favoursEightExperts: true,
} satisfies Partial<Preset>;

function q3kmDown(place: Place): string | undefined {
  if (inFirstSixteenth(place)) return 'Q5_K';
  return !isFalcon(place) || isSensitive(place) ? 'Q4_K' : undefined;
}

function q4kmDown(place: Place): string | undefined {
  if (isFalcon(place) && inFirstSixteenth(place)) return 'Q6_K';
  if (!isSensitive(place)) return undefined;
  return isFalcon(place) ? 'Q5_K' : 'Q6_K';
}

function iq3xxsValue(place: Place): string | undefined {
  if (hasWideGqa(place)) return 'Q4_K';
  return place.hasImportance ? undefined : 'IQ3_S';
}

function iq3xxsDown(place: Place): string | undefined {
  if (place.hasImportance) return undefined;
  return inFirstEighth(place) ? 'Q4_K' : 'Q3_K';
}

function iq3mDown(place: Place): string | undefined {
  return inFirstEighth(place) || (hasEightExperts(place) && isSensitive(place)) ? 'Q4_K' : undefined;
}

/** The IQ1 and IQ2 presets differ in the type that they step up to, and in that of the attention output. */
function lowBitMix(stepUp: string, attentionOutput?: string): Partial<Preset> {
  return {
    head: 'Q5_K',
    embedding: stepUp,
    attentionKey: where(hasEightExperts, 'Q4_K'),
    attentionValue: (place) => (hasWideGqa(place) || place.experts >= 4 ? 'Q4_K' : stepUp),
    attentionOutput: where(hasEightExperts, 'Q5_K', attentionOutput),
    feedForwardDown: where(inFirstEighth, stepUp),
    standsAlone: true,
  };
}

export const PRESETS: readonly Preset[] = [
  { name: 'F32', fileType: 0, base: 'F32' },
  { name: 'F16', fileType: 1, base: 'F16' },
  { name: 'BF16', fileType: 32, base: 'BF16' },
  { name: 'Q8_0', fileType: 7, base: 'Q8_0' },
  { name: 'Q4_0', fileType: 2, base: 'Q4_0', feedForwardDown: where(isEarlyWithImportance, 'Q4_1') },
  { name: 'Q4_1', fileType: 3, base: 'Q4_1' },
  { name: 'Q5_0', fileType: 8, base: 'Q5_0', feedForwardDown: where(isEarlyWithImportance, 'Q5_1') },
  { name: 'Q5_1', fileType: 9, base: 'Q5_1' },
  {
    name: 'Q2_K',
    fileType: 10,
    base: 'Q2_K',
    attentionValue: where(hasWideGqa, 'Q4_K', 'Q3_K'),
    attentionOutput: exceptFalcon('Q3_K'),
    feedForwardDown: always('Q3_K'),
    favoursEightExperts: true,
  },
  {
    name: 'Q2_K_S',
    fileType: 21,
    base: 'Q2_K',
    attentionValue: where(hasWideGqa, 'Q4_K'),
    feedForwardDown: where(inFirstEighth, 'Q4_K'),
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
    attentionOutput: where(isFalcon, 'Q4_K', 'Q5_K'),
    feedForwardDown: where(isFalcon, 'Q4_K', 'Q5_K'),
  },
  {
    name: 'Q4_K_S',
    fileType: 14,
    base: 'Q4_K',
    attentionValue: ({ index }) => (index < 4 ? 'Q5_K' : undefined),
    feedForwardDown: (place) => (inFirstEighth(place) && !isFalcon(place) ? 'Q5_K' : undefined),
    favoursEightExperts: true,
  },
  {
    name: 'Q4_K_M',
    fileType: 15,
    base: 'Q4_K',
    attentionValue: where(isSensitive, 'Q6_K'),
    feedForwardDown: q4kmDown,
    favoursEightExperts: true,
  },
  { name: 'Q5_K_S', fileType: 16, base: 'Q5_K' },
  {
    name: 'Q5_K_M',
    fileType: 17,
    base: 'Q5_K',
    attentionValue: where(isSensitive, 'Q6_K'),
    feedForwardDown: where(isSensitive, 'Q6_K'),
  },
  { name: 'Q6_K', fileType: 18, base: 'Q6_K' },
  { name: 'IQ1_S', fileType: 24, base: 'IQ1_S', ...lowBitMix('Q2_K', 'IQ2_XXS') },
  { name: 'IQ1_M', fileType: 31, base: 'IQ1_M', ...lowBitMix('Q2_K', 'IQ2_XXS') },
  { name: 'IQ2_XXS', fileType: 19, base: 'IQ2_XXS', ...lowBitMix('Q2_K') },
  { name: 'IQ2_XS', fileType: 20, base: 'IQ2_XS', ...lowBitMix('Q2_K') },
  { name: 'IQ2_S', fileType: 28, base: 'IQ2_XS', ...lowBitMix('IQ3_S', 'IQ3_S') },
  { name: 'IQ2_M', fileType: 29, base: 'IQ2_S', ...lowBitMix('IQ3_S', 'IQ3_S') },
  {
    name: 'IQ3_XXS',
    fileType: 23,
    base: 'IQ3_XXS',
    head: 'Q5_K',
    embedding: 'IQ3_S',
    attentionQuery: always('IQ2_S'),
    attentionKey: always('IQ2_S'),
    attentionValue: iq3xxsValue,
    attentionOutput: exceptFalcon('IQ3_S'),
    feedForwardDown: iq3xxsDown,
    favoursEightExperts: true,
  },
  {
    name: 'IQ3_XS',
    fileType: 22,
    base: 'IQ3_S',
    attentionQuery: always('IQ3_XXS'),
    attentionKey: always('IQ3_XXS'),
    attentionValue: where(hasWideGqa, 'Q4_K'),
    feedForwardGateAndUp: where(inTheMiddle, 'IQ3_XXS'),
    favoursEightExperts: true,
  },
  { name: 'IQ3_S', fileType: 26, base: 'IQ3_S', attentionValue: where(hasWideGqa, 'Q4_K'), favoursEightExperts: true },
  {
    name: 'IQ3_M',
    fileType: 27,
    base: 'IQ3_S',
    attentionValue: always('Q4_K'),
    attentionOutput: exceptFalcon('Q4_K'),
    feedForwardDown: iq3mDown,
    favoursEightExperts: true,
  },
  { name: 'IQ4_NL', fileType: 25, base: 'IQ4_NL', ...IQ4_MIX },
  { name: 'IQ4_XS', fileType: 30, base: 'IQ4_XS', ...IQ4_MIX },
  { name: 'MXFP4_MOE', fileType: 38, base: 'MXFP4', onlyExperts: true },
  { name: 'TQ1_0', fileType: 36, base: 'TQ1_0', embedding: 'Q4_K' },
  { name: 'TQ2_0', fileType: 37, base: 'TQ2_0', embedding: 'Q4_K' },
  { name: 'Q1_0', fileType: 40, base: 'Q1_0' },
  { name: 'Q2_0', fileType: 41, base: 'Q2_0', embedding: 'Q4_K' },
];

/** Publishers' names for some presets with the embedding and the head in Q8_0. llama-quantize does not know them. */
const LARGE_MIXES = { Q2_K_L: 'Q2_K', Q3_K_XL: 'Q3_K_L', Q4_K_L: 'Q4_K_M', Q5_K_L: 'Q5_K_M', Q6_K_L: 'Q6_K' };

export const EVERY_PRESET: readonly Preset[] = [
  ...PRESETS,
  ...Object.entries(LARGE_MIXES).map(([name, base]) => ({
    ...(PRESETS.find((each) => each.name === base) as Preset),
    name,
    tables: 'Q8_0',
  })),
];

/** `Q4_K` stands for `Q4_K_M`, as in llama-quantize. */
export function findPreset(name: string): Preset | undefined {
  const wanted = name.toUpperCase().replace(/^Q[345]_K$/, '$&_M');
  return EVERY_PRESET.find((preset) => preset.name === wanted);
}

/** The types and presets that only ik_llama.cpp has. Those that end in _R4, _R8 or _R16 interleave rows. */
const IK_LLAMA_TYPE =
  /^(IQ[2-6]_K(S|SS|L|T)?|IQ1_KT|IQ[12]_BN|Q6_0|Q8_(KV|KR8|K\d+|[012]_X4)|Q1_0_G128|(I?Q\d|BF16|MXFP4)\w*_R(4|8|16))$/i;

/** Says so if a type that we lack is of that fork, whose recipes are often passed around. */
export function forkOfType(type: string): string | undefined {
  if (!IK_LLAMA_TYPE.test(type)) return undefined;
  return `${type} is a type of the fork ik_llama.cpp, which llama.cpp cannot load and weightsmith does not write.`;
}

/** `only` is set for a command that writes no other format. */
export function presetNamed(type: string, only?: 'GGUF'): Preset {
  const preset = findPreset(type);
  if (preset) return preset;
  const names = [...EVERY_PRESET.map(({ name }) => name.toLowerCase()), ...(only ? [] : SCHEME_TYPES)];
  const unknown = `Unknown type "${type}". Did you mean ${listSome(meantTypes(type, names)).replace(' and ', ' or ')}?`;
  const foreign = only && parseType(type) && `${type} is not a type of GGUF. \`weightsmith convert\` writes it.`;
  throw new WeightsmithError(
    'usage',
    `${forkOfType(type) ?? foreign ?? unknown} \`weightsmith list types\` shows them all.`,
  );
}

/** The name that llama-quantize gives a type, or its number. For a number it takes the short name: 15 is `Q4_K`. */
export function llamaTypeName(type: string): string {
  if (!/^\d+$/.test(type)) return type.toUpperCase();
  return PRESETS.find(({ fileType }) => fileType === Number(type))?.name.replace(/_K_M$/, '_K') ?? type;
}

export function isLlamaType(word: string): boolean {
  const name = llamaTypeName(word);
  return name === 'COPY' || findPreset(name) !== undefined;
}
