// GPTQ stores a matrix transposed: qweight packs the inputs, and qzeros the outputs, into 32-bit words.

import type { Warning } from '../../errors.js';
import { readRange } from '../../io/source.js';
import { FLOAT_TYPES, valueCount } from '../../tensor/encoding.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { hasWidth, integerWeight, transposedValues } from '../shared/integers.js';
import { WORD_BITS, wordsFor, type ZeroLayout } from '../shared/scaled.js';
import type { Grouping, ModelToRead, Reader, StoredTensors } from '../shared/scheme.js';
import {
  checkWordType,
  GPTQ_MODULE,
  groupSizeOf,
  type SettingsLookup,
  settingsByModule,
  withOverrides,
} from '../shared/settings.js';
import { asConv1d, notDecoded, type Subtensors, subtensorsByCodes } from '../shared/subtensors.js';

/** The first version stores each zero less one. */
type Format = 'gptq' | 'gptq_v2';

interface Reading {
  readonly format: Format;
  readonly trustsSymmetry: boolean;
  readonly warnings: readonly Warning[];
}

const SAMPLED_ZERO_BYTES = 96;
const EMBEDDING = /(^|\.)(embed_tokens|wte)$/;

function declaredFormat(quantization: Config): Format {
  const named = quantization.text('checkpoint_format', quantization.text('format', 'gptq')).toLowerCase();
  const format = quantization.flag('is_marlin_format', false) ? 'marlin' : named;
  if (format === 'gptq' || format === 'gptq_v2') return format;
  throw notDecoded(`its config says GPTQ in the ${format} format, and only gptq and gptq_v2 are decoded`);
}

function bitsOf(settings: Config): number {
  const bits = settings.size('bits');
  if (hasWidth('GPTQ', bits)) return bits;
  throw notDecoded(`its config says ${bits}-bit GPTQ, and only 2, 3, 4 and 8 bits are decoded`);
}

/** The first few zeros, as stored. */
async function sampleZeros(subtensors: Subtensors, bits: number): Promise<number[]> {
  const { source, offset, bytes } = subtensors.take('qzeros');
  const sample = await readRange(source, offset, Math.min(bytes, SAMPLED_ZERO_BYTES));
  const count = Math.min(Math.floor((8 * sample.length) / bits), subtensors.codes.shape[1] as number);
  return Array.from({ length: count }, (_, index) => {
    const [low = 0, high = 0] = sample.subarray((index * bits) >> 3);
    return ((low | (high << 8)) >> ((index * bits) % 8)) % 2 ** bits;
  });
}

/** A symmetric weight's zeros are all the middle code, so they show which format it is really in. */
async function checkLabel(format: Format, symmetric: Subtensors, bits: number): Promise<Reading> {
  const zeros = await sampleZeros(symmetric, bits);
  const middle = 2 ** (bits - 1);
  const fits = (each: Format): boolean => zeros.every((zero) => zero === (each === 'gptq' ? middle - 1 : middle));
  if (fits(format)) return { format, trustsSymmetry: true, warnings: [] };
  const other = format === 'gptq' ? 'gptq_v2' : 'gptq';
  const said = `The config says symmetric ${format}, but the zero points of ${symmetric.name}`;
  const warn = (message: string): Warning[] => [{ code: 'gptq-zeros', message }];
  if (!fits(other)) {
    return { format, trustsSymmetry: false, warnings: warn(`${said} are not symmetric. They are read as stored.`) };
  }
  const message = `${said} are those of ${other}, so the model is read as that. Set checkpoint_format to ${other} for other programs.`;
  return { format: other, trustsSymmetry: true, warnings: warn(message) };
}

/** GPTQModel subtracts its ones from whole words, so a zero of 0 borrows from its neighbour. */
function zeroLayoutOf(format: Format, settings: Config): ZeroLayout {
  if (format === 'gptq_v2') return 'packed';
  const isGptqModel = /gptqmodel/i.test(JSON.stringify(settings.section('meta').get('quantizer') ?? ''));
  return isGptqModel && WORD_BITS % bitsOf(settings) === 0 ? 'less-one-borrowing' : 'less-one';
}

function weightOf(subtensors: Subtensors, settings: Config, reading: Reading, isMoved: boolean): Weight {
  if (EMBEDDING.test(subtensors.module))
    throw notDecoded(`${subtensors.module} is a GPTQ embedding, which is not decoded`);
  const bits = bitsOf(settings);
  const [words = 1, rows = 1] = subtensors.codes.shape;
  const order = subtensors.has('g_idx') ? subtensors.take('g_idx') : undefined;
  const columns = order ? valueCount(order.shape) : Math.floor((words * WORD_BITS) / bits);
  const group = groupSizeOf(settings, columns);
  const groups = Math.ceil(columns / group);
  const isReordered = settings.flag('desc_act', order !== undefined) && !settings.flag('static_groups', false);
  if (isReordered && groups > 1) subtensors.take('g_idx');

  const basis = `${columns} inputs of ${bits} bits in groups of ${group}`;
  const codes = subtensors.check(subtensors.codes, ['I32'], [wordsFor(columns, bits), rows], basis);
  const scales = subtensors.check(subtensors.take('scales'), FLOAT_TYPES, [groups, rows], basis);
  const zeros = subtensors.check(subtensors.take('qzeros'), ['I32'], [groups, wordsFor(rows, bits)], basis);
  const weight = integerWeight(subtensors, {
    family: 'GPTQ',
    shape: [rows, columns],
    operands: {
      codes: valuesOfWeight(codes),
      scales: transposedValues(scales, groups, rows),
      zeros: transposedValues(zeros, groups, wordsFor(rows, bits)),
      ...(order && { groups: valuesOfWeight(subtensors.check(order, ['I32'], [columns])) }),
    },
    bits,
    tile: { rows: 1, columns: group },
    codeLayout: 'gptq',
    zeroLayout: zeroLayoutOf(reading.format, settings),
    isSymmetric: reading.trustsSymmetry && settings.flag('sym', true),
    isReordered,
    isMoved,
  });
  return isMoved ? asConv1d(weight) : weight;
}

export async function groupGptq(
  stored: StoredTensors,
  quantization: Config,
  { conv1d }: ModelToRead,
  settingsOf: SettingsLookup,
): Promise<Grouping> {
  const format = declaredFormat(quantization);
  checkWordType(quantization);
  const all = subtensorsByCodes(stored, 'qweight');
  const symmetric = all.find(({ module }) => settingsOf(module).flag('sym', true));
  const reading = symmetric
    ? await checkLabel(format, symmetric, bitsOf(settingsOf(symmetric.module)))
    : { format, trustsSymmetry: false, warnings: [] };

  const weights = all.map((subtensors) =>
    weightOf(subtensors, settingsOf(subtensors.module), reading, conv1d?.test(subtensors.name) ?? false),
  );
  return { weights, warnings: reading.warnings };
}

export const reader: Reader = {
  knownKeys: withOverrides(GPTQ_MODULE),
  group: async (stored, quantization, model) =>
    groupGptq(stored, quantization, model, await settingsByModule(quantization)),
};
