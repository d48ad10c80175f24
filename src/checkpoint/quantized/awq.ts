// AWQ's gemm version stores a matrix transposed, with eight outputs in each 32-bit word of qweight and qzeros.
import { AFFINE_FLOAT_TYPES } from '../../encodings/affine.js';
import { AWQ_ROWS_PER_WORD } from '../../encodings/packings/scaled-layout.js';
import type { Config } from '../../models/config.js';
import type { Weight } from '../checkpoint.js';
import { valuesOfWeight } from '../weight-values.js';
import { checkWordType, groupSizeOf, settingsByModule } from './gptq-settings.js';
import { integerWeight, transposedValues } from './integer-grid.js';
import type { QuantizationMethod } from './method.js';
import { notDecoded, type Parts, partsByCodes } from './parts.js';

const BITS = 4;

function checkVersion(quantization: Config): void {
  const versions = ['version', 'format', 'checkpoint_format'].map((key) => quantization.text(key, 'gemm'));
  // llm-awq's layout is told only by the backend.
  if (quantization.get('backend') === 'llm-awq') versions.push('llm-awq');
  const other = versions.find((version) => version.toLowerCase() !== 'gemm');
  if (other !== undefined) throw notDecoded(`its config says AWQ's ${other} version, and only gemm is decoded`);
}

export function awqWeight(parts: Parts, settings: Config): Weight {
  const bits = settings.size('bits', BITS);
  if (bits !== BITS) throw notDecoded(`its config says ${bits}-bit AWQ, and only 4 bits are decoded`);
  const [columns = 1, words = 1] = parts.codes.shape;
  const rows = words * AWQ_ROWS_PER_WORD;
  const group = groupSizeOf(settings, columns);
  const groups = Math.ceil(columns / group);
  const basis = `${columns} inputs in groups of ${group}`;
  const codes = parts.check(parts.codes, ['I32'], [columns, words]);
  const scales = parts.check(parts.take('scales'), AFFINE_FLOAT_TYPES, [groups, rows], basis);
  const zeros = parts.check(parts.take('qzeros'), ['I32'], [groups, words], basis);
  return integerWeight(parts, {
    method: 'AWQ',
    shape: [rows, columns],
    operands: {
      codes: valuesOfWeight(codes),
      scales: transposedValues(scales, groups, rows),
      zeros: transposedValues(zeros, groups, words),
    },
    bits,
    tile: { rows: 1, columns: group },
    codeLayout: 'awq',
    zeroLayout: 'awq',
    isSymmetric: !settings.flag('zero_point', true),
  });
}

export const awq: QuantizationMethod = async (stored, quantization) => {
  checkVersion(quantization);
  checkWordType(quantization);
  const divisor = [...stored.keys()].find((name) => name.endsWith('.act.scales'));
  if (divisor) throw notDecoded(`AWQ scales its activations by ${divisor}, which a float model has no place for`);
  const settingsOf = await settingsByModule(quantization);
  return { weights: partsByCodes(stored, 'qweight').map((parts) => awqWeight(parts, settingsOf(parts.module))) };
};
