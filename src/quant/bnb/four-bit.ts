// bitsandbytes' FP4 and NF4: their codebooks, how a stored weight is decoded, and the subtensors besides the codes,
// which can be made only once all of a weight's blocks are encoded.
import type { Kernels } from '../../kernels/kernels.js';
import { encodingOf, type FinishedSubtensor, type Finishing, TORCH_DTYPES, valueCount } from '../../tensor/encoding.js';
import type { Loader, Packing, Unpacker, Values } from '../../tensor/values.js';
import { pythonFloat } from '../../text/json-document.js';

export type CodebookName = 'FP4' | 'NF4';

interface BnbType {
  readonly codebook: CodebookName;
  /** Whether the absmax values are quantized too: double quantization. */
  readonly isNested: boolean;
  readonly floatType: string;
}

/** As in `BNB_NF4_DQ`. */
export function bnbStem(codebook: CodebookName, isNested: boolean): string {
  return isNested ? `BNB_${codebook}_DQ` : `BNB_${codebook}`;
}

/** Ends the name of the tensor that holds a weight's settings as JSON. */
function stateSuffix(codebook: CodebookName): string {
  return `.quant_state.bitsandbytes__${codebook.toLowerCase()}`;
}

const f32 = Math.fround;

const FP4_MAGNITUDES = [0, 1 / 16, 8, 12, 4, 6, 2, 3];

/** Quantiles of the normal distribution, as f32 bits. */
const NF4_BITS = [
  0xbf800000, 0xbf3239b1, 0xbf066b30, 0xbeca32a0, 0xbe91a24d, 0xbe3d353f, 0xbdba7871, 0x00000000, 0x3da2faff,
  0x3e24cae3, 0x3e7c04dd, 0x3ead033a, 0x3ee1a4b8, 0x3f1007ab, 0x3f3913b3, 0x3f800000,
];

export const CODEBOOKS: Readonly<Record<CodebookName, Float32Array>> = {
  // Code 8 is a second +0, and 0 − 0 gives that.
  FP4: Float32Array.from([...FP4_MAGNITUDES, ...FP4_MAGNITUDES.map((size) => 0 - size)], (value) => value / 12),
  NF4: new Float32Array(Uint32Array.from(NF4_BITS).buffer),
};

/** From 0.1 to 1 as torch spaces them: from both ends, with one rounding for each point. */
function evenPoints(steps: number): number[] {
  const step = f32(f32(1 - f32(0.1)) / steps);
  return Array.from({ length: steps + 1 }, (_, index) =>
    index < Math.floor((steps + 1) / 2) ? f32(f32(0.1) + step * index) : f32(1 - step * (steps - index)),
  );
}

const DECADES = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1];

/** The 256 ascending values for the second quantization. Each decade has twice as many as the one below it. */
function dynamicMap(): Float32Array {
  const magnitudes = DECADES.flatMap((decade, index) => {
    const points = evenPoints(2 ** index);
    const middles = points.slice(1).map((point, before) => f32(point + (points[before] as number)) / 2);
    return middles.map((middle) => f32(decade) * middle);
  });
  return Float32Array.from([...magnitudes, ...magnitudes.map((size) => -size), 0, 1]).sort();
}

/** See kernels/bnb/. */
interface BnbKernels {
  codebook_address(): number;
  select_codebook(): void;
  /** For 4-bit codes, the first of each pair in the high half, that have one f32 scale for each `block`. */
  decode_codebook_apart(codes: number, scales: number, block: number, destination: number, count: number): void;
}

export function selectCodebook(kernels: Kernels, codebook: Float32Array): void {
  const own = kernels.ofScheme<BnbKernels>();
  kernels.floats(own.codebook_address(), codebook.length).set(codebook);
  own.select_codebook();
}

export interface Bnb4 extends Packing {
  readonly kind: 'bnb4';
  /** `book` is the codebook. Journals hold a digest of these keys. */
  readonly operands: Readonly<Record<'codes' | 'absmax' | 'book', Values>> & Readonly<Record<string, Values>>;
  readonly values: number;
  readonly block: number;
  readonly floatType: string;
  /** With double quantization. The operands then have `nestedScales` and `nestedMap` too. */
  readonly nested?: { readonly block: number; readonly offset: number };
}

const CODEBOOK_ENTRIES = 16;
const MAP_ENTRIES = 256;

/** The address of the absmax of `count` blocks. */
function loadAbsmax({ operands, nested }: Bnb4, loader: Loader, first: number, count: number): number {
  if (!nested) return loader.floats(operands.absmax, first, count);
  const { kernels } = loader;
  const firstGroup = Math.floor(first / nested.block);
  const groups = Math.ceil((first + count) / nested.block) - firstGroup;
  const at = {
    codes: loader.stored(operands.absmax, first, count),
    scales: loader.floats(operands.nestedScales as Values, firstGroup, groups),
    map: loader.floats(operands.nestedMap as Values, 0, MAP_ENTRIES),
    absmax: kernels.borrow(count * Float32Array.BYTES_PER_ELEMENT),
  };
  const codes = kernels.bytes(at.codes, count);
  const scales = kernels.floats(at.scales, groups);
  const map = kernels.floats(at.map, MAP_ENTRIES);
  const absmax = kernels.floats(at.absmax, count);
  for (let index = 0; index < count; index++) {
    const scale = scales[Math.floor((first + index) / nested.block) - firstGroup] as number;
    absmax[index] = f32((map[codes[index] as number] as number) * scale) + f32(nested.offset);
  }
  return at.absmax;
}

export const bnb4: Unpacker<Bnb4> = {
  geometry: ({ block, values }) => ({ granule: block, values }),

  unpack(packing, loader, { first, count, target }) {
    const { operands, block, floatType } = packing;
    const { kernels } = loader;
    const codes = loader.stored(operands.codes, first / 2, Math.ceil(count / 2));
    const scales = loadAbsmax(packing, loader, first / block, Math.ceil(count / block));
    selectCodebook(kernels, kernels.floats(loader.floats(operands.book, 0, CODEBOOK_ENTRIES), CODEBOOK_ENTRIES));
    kernels.ofScheme<BnbKernels>().decode_codebook_apart(codes, scales, block, target, count);
    kernels.roundTo(floatType, target, count);
  },
};

/** Double quantization keeps the absmax values, less their mean, in blocks of this many bytes. */
const NESTED_BLOCK = 256;

const STEPS = 65_535;

let codeAtStep: Uint8Array | undefined;

/** On a CPU, bitsandbytes first rounds to one of 65,536 even steps from −1 to 1, and looks that step's code up. */
function nearestCodes(): Uint8Array {
  const map = dynamicMap();
  const midpointAbove = (code: number): number => f32((map[code] as number) + (map[code + 1] ?? Infinity)) / 2;
  let code = 0;
  return Uint8Array.from({ length: STEPS + 1 }, (_, step) => {
    const value = f32(-1 + f32((2 * step) / STEPS));
    while (value > midpointAbove(code)) code++;
    return code;
  });
}

function quantizeBlock(values: Float32Array, offset: number, table: Uint8Array, codes: Uint8Array): number {
  let scale = 0;
  for (let index = 0; index < values.length; index++) {
    scale = Math.max(scale, Math.abs(f32((values[index] as number) - offset)));
  }
  if (scale === 0) return 0;
  const factor = f32(1 / scale);
  for (let index = 0; index < values.length; index++) {
    const share = Math.min(1, Math.max(-1, f32(f32((values[index] as number) - offset) * factor)));
    const step = Math.trunc(f32(f32((f32(share + 1) / 2) * STEPS) + 0.5));
    codes[index] = table[step] as number;
  }
  return scale;
}

/** torch's own mean depends on its threads. This one is summed in order in f64, and is within two ulp of it. */
function nest(absmax: Float32Array): { offset: number; codes: Uint8Array; scales: Float32Array } {
  codeAtStep ??= nearestCodes();
  let sum = 0;
  for (let index = 0; index < absmax.length; index++) sum += absmax[index] as number;
  const offset = f32(sum / absmax.length);
  const codes = new Uint8Array(absmax.length);
  const scales = new Float32Array(Math.ceil(absmax.length / NESTED_BLOCK));
  for (let block = 0; block < scales.length; block++) {
    const [start, end] = [block * NESTED_BLOCK, (block + 1) * NESTED_BLOCK];
    scales[block] = quantizeBlock(absmax.subarray(start, end), offset, codeAtStep, codes.subarray(start, end));
  }
  return { offset, codes, scales };
}

/** The most that an f32 above zero takes, printed as a double. */
const OFFSET_WIDTH = 22;

/** Spaces at the end give it a length that does not depend on the weights. */
function stateText({ codebook, isNested, floatType }: BnbType, shape: readonly number[], offset: number): string {
  const offsetText = pythonFloat(offset).text;
  const plain = [
    `"quant_type": "${codebook.toLowerCase()}"`,
    `"blocksize": ${encodingOf(codebook).blockValues}`,
    `"dtype": "${TORCH_DTYPES.get(floatType)}"`,
    `"shape": [${shape.join(', ')}]`,
  ];
  if (!isNested) return `{${plain.join(', ')}}`;
  const nested = [`"nested_blocksize": ${NESTED_BLOCK}`, '"nested_dtype": "float32"', `"nested_offset": ${offsetText}`];
  return `{${[...plain, ...nested].join(', ')}}${' '.repeat(OFFSET_WIDTH - offsetText.length)}`;
}

/** In the order of bitsandbytes' state dictionary. */
function subtensorsFor(type: BnbType, shape: readonly number[]): FinishedSubtensor[] {
  const values = valueCount(shape);
  const blocks = Math.ceil(values / encodingOf(type.codebook).blockValues);

  const nested = [
    { suffix: '.nested_absmax', dtype: 'F32', shape: [Math.ceil(blocks / NESTED_BLOCK)] },
    { suffix: '.nested_quant_map', dtype: 'F32', shape: [MAP_ENTRIES] },
  ];
  return [
    { suffix: '', dtype: 'U8', shape: [Math.ceil(values / 2), 1] },
    { suffix: '.absmax', dtype: type.isNested ? 'U8' : 'F32', shape: [blocks] },
    { suffix: '.quant_map', dtype: 'F32', shape: [CODEBOOKS[type.codebook].length] },
    ...(type.isNested ? nested : []),
    { suffix: stateSuffix(type.codebook), dtype: 'U8', shape: [stateText(type, shape, 0).length] },
  ];
}

export function bnbFinishing(type: BnbType): Finishing {
  const codebook = CODEBOOKS[type.codebook];
  return {
    blocks: () => encodingOf(type.codebook),
    holdsScales: true,
    subtensors: (shape) => subtensorsFor(type, shape),
    finish({ shape, scales: absmax }) {
      if (!type.isNested) return [absmax, codebook, Buffer.from(stateText(type, shape, 0))];
      const { offset, codes, scales } = nest(absmax);
      return [codes, codebook, scales, dynamicMap(), Buffer.from(stateText(type, shape, offset))];
    },
  };
}
