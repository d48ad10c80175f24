// AWQ's gemm version stores a matrix transposed, with eight outputs in each 32-bit word of qweight and qzeros.

import { FLOAT_TYPES } from '../../tensor/encoding.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { integerWeight, transposedValues } from '../shared/integers.js';
import { anyValue } from '../shared/known-keys.js';
import { AWQ_ROWS_PER_WORD } from '../shared/scaled.js';
import type { Reader } from '../shared/scheme.js';
import { checkWordType, GPTQ_MODULE, groupSizeOf, settingsByModule, withOverrides } from '../shared/settings.js';
import { notDecoded, type Subtensors, subtensorsByCodes } from '../shared/subtensors.js';

const BITS = 4;

function checkVersion(quantization: Config): void {
  const versions = ['version', 'format', 'checkpoint_format'].map((key) => quantization.text(key, 'gemm'));
  // llm-awq's layout is told only by the backend.
  if (quantization.get('backend') === 'llm-awq') versions.push('llm-awq');
  const other = versions.find((version) => version.toLowerCase() !== 'gemm');
  if (other !== undefined) throw notDecoded(`its config says AWQ's ${other} version, and only gemm is decoded`);
}

export function awqWeight(subtensors: Subtensors, settings: Config): Weight {
  const bits = settings.size('bits', BITS);
  if (bits !== BITS) throw notDecoded(`its config says ${bits}-bit AWQ, and only 4 bits are decoded`);
  const [columns = 1, words = 1] = subtensors.codes.shape;
  const rows = words * AWQ_ROWS_PER_WORD;
  const group = groupSizeOf(settings, columns);
  const groups = Math.ceil(columns / group);
  const basis = `${columns} inputs in groups of ${group}`;
  const codes = subtensors.check(subtensors.codes, ['I32'], [columns, words]);
  const scales = subtensors.check(subtensors.take('scales'), FLOAT_TYPES, [groups, rows], basis);
  const zeros = subtensors.check(subtensors.take('qzeros'), ['I32'], [groups, words], basis);
  return integerWeight(subtensors, {
    family: 'AWQ',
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

export const reader: Reader = {
  knownKeys: withOverrides({
    ...GPTQ_MODULE,
    ...anyValue('w_bit q_group_size zero_point version do_fuse fuse_max_seq_len modules_to_fuse'),
  }),

  async group(stored, quantization) {
    checkVersion(quantization);
    checkWordType(quantization);
    const divisor = [...stored.keys()].find((name) => name.endsWith('.act.scales'));
    if (divisor) throw notDecoded(`AWQ scales its activations by ${divisor}, which a float model has no place for`);
    const settingsOf = await settingsByModule(quantization);
    const all = subtensorsByCodes(stored, 'qweight');
    return { weights: all.map((subtensors) => awqWeight(subtensors, settingsOf(subtensors.module))) };
  },
};
