// Which matrices of a model a quantizer for transformers takes, and what servers such as vLLM ask of them.

import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import type { TypedTensor } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { isLinear, type Role, roleOf, roleOfMatrix } from '../../tensor/roles.js';
import { counted, describeTensors } from '../../text/phrases.js';
import type { ModelToWrite, Quantizer } from './scheme.js';

export function isMatrix({ name, shape, dtype }: TypedTensor): boolean {
  return shape.length === 2 && !shape.includes(0) && name.endsWith('.weight') && encodingOf(dtype).kind !== 'opaque';
}

export const isQuantized = ({ dtype }: TypedTensor): boolean => encodingOf(dtype).kind === 'quantized';

export const moduleOf = ({ name }: TypedTensor): string => name.replace(/\.(weight|bias)$/, '');

export const isExpert = (tensor: TypedTensor): boolean => ['expert', 'linear-expert'].includes(roleOfMatrix(tensor));

export const isInTower = ({ name }: TypedTensor): boolean =>
  roleOf(name) === 'vision' || /(^|\.)audio_\w+\./.test(name);

/** `spared` says what the names of the matrices that stay floats are like. */
export function guessWarning(tensors: readonly TypedTensor[], spared: string): Warning {
  const floats = tensors.filter((tensor) => isMatrix(tensor) && !isQuantized(tensor));
  const taken = `This architecture has no table, so each matrix named NAME.weight was taken for a linear layer (${counted(tensors.filter(isQuantized).length, 'tensor')})`;
  const left = floats.length > 0 ? `: ${describeTensors(floats)} stay floats` : '';
  return {
    code: 'guessed-linear-layers',
    message: `${taken}, unless it is named like ${spared}${left}. --recipe makes exceptions.`,
  };
}

/** Linear layers that are small, or on which all else depends. */
const SPARED_ROLES: readonly Role[] = ['head', 'linear-router', 'shared-expert-gate'];

/** Whether a rule can have it quantized. */
function isServedLinear(tensor: TypedTensor, { conv1d }: ModelToWrite): boolean {
  if (!isMatrix(tensor) || isInTower(tensor) || conv1d?.test(tensor.name)) return false;
  return isLinear(roleOfMatrix(tensor)) || isExpert(tensor);
}

function isTakenByDefault(tensor: TypedTensor, model: ModelToWrite): boolean {
  // What a tensor map leaves out, such as the layers that draft tokens, is no part of the language model.
  if (model.hasRoles && tensor.role === undefined) return false;
  return isServedLinear(tensor, model) && !SPARED_ROLES.includes(roleOfMatrix(tensor));
}

/** The layers of one module that vLLM and SGLang join into one matrix. */
const FUSED_LAYERS: readonly (readonly string[])[] = [
  ['q_proj', 'k_proj', 'v_proj', 'b_proj', 'f_a_proj'],
  ['gate_proj', 'up_proj'],
  ['w1', 'w3'],
  ['q_a_proj', 'kv_a_proj_with_mqa'],
  ['wq_a', 'wkv_a_with_mqa'],
  ['wk', 'weights_proj'],
  ['in_proj_qkv', 'in_proj_z'],
  ['in_proj_b', 'in_proj_a'],
];

/** The same for all the layers that servers join. */
export function fusedLayerOf(tensor: TypedTensor): string {
  return moduleOf(tensor).replace(/[^.]*$/, (layer) => FUSED_LAYERS.find((all) => all.includes(layer))?.[0] ?? layer);
}

/** Servers run all of a layer's experts in one kernel. */
export const expertsModuleOf = (tensor: TypedTensor): string | undefined =>
  /^.*\.experts(?=\.\d+\.)/.exec(tensor.name)?.[0];

/** Sets of matrices of which servers load all or none quantized. */
function inseparable(tensors: readonly TypedTensor[]): TypedTensor[][] {
  return [...groupBy(tensors.filter(isMatrix), (tensor) => expertsModuleOf(tensor) ?? fusedLayerOf(tensor)).values()];
}

function misfitsAmong(tensors: readonly TypedTensor[], misfitOf: ServedType['misfitOf']): Map<string, string> {
  const misfits = new Map<string, string>();
  for (const members of inseparable(tensors.filter(isQuantized))) {
    const own = members.map(({ shape: [rows = 0, columns = 0] }) => misfitOf(rows, columns));
    if (!own.some(Boolean)) continue;
    for (const [index, { name }] of members.entries()) {
      misfits.set(name, own[index] ?? 'servers join them with a matrix whose shape does not fit');
    }
  }
  return misfits;
}

function servingWarnings(tensors: readonly TypedTensor[], model: ModelToWrite, label: string): Warning[] {
  if (!tensors.some((tensor) => isQuantized(tensor) || isTakenByDefault(tensor, model))) {
    const cause = model.conv1d ? `${model.architecture?.label} has Conv1D layers` : 'No tensor here is a linear layer';
    throw new WeightsmithError('unsupported', `${cause}, so ${label} has none to quantize.`);
  }
  const parted = inseparable(tensors)
    .filter((members) => members.some(isQuantized))
    .flatMap((members) => members.filter((tensor) => !isQuantized(tensor)));
  const fused = tensors.filter((tensor) => isExpert(tensor) && tensor.shape.length > 2);
  const partedMessage = `The rules leave ${describeTensors(parted)} as floats, but vLLM joins them with quantized layers, and loads those only if all have one type.`;
  const fusedMessage = `Without a table for this architecture, the fused experts in ${describeTensors(fused)} cannot be told apart, and stay unquantized. --map can split them.`;
  return [
    ...(model.hasRoles ? [] : [guessWarning(tensors, 'an embedding, a head, a router or part of a tower')]),
    ...warningIf(parted.length > 0, 'fused-layers', partedMessage),
    ...warningIf(fused.length > 0 && !model.hasRoles, 'unquantized-experts', fusedMessage),
  ];
}

/** What is a served type's own. */
interface ServedType extends Pick<Quantizer, 'dtypeFor'> {
  readonly label: string;
  /** Says why a matrix cannot have the type, if it cannot. */
  misfitOf(rows: number, columns: number): string | undefined;
  /** `floats` are the matrices that a loader must be told to leave alone. */
  config(floats: readonly TypedTensor[], quantized: readonly TypedTensor[]): object;
}

const isTable = (tensor: TypedTensor): boolean => /embedding/.test(roleOfMatrix(tensor));

export function servedQuantizer(type: ServedType, model: ModelToWrite): Quantizer {
  return {
    takes: (tensor) => isTakenByDefault(tensor, model),
    allows: (tensor) => isServedLinear(tensor, model),
    dtypeFor: type.dtypeFor,
    misfits: (tensors) => misfitsAmong(tensors, type.misfitOf),
    config(tensors) {
      const quantized = tensors.filter(isQuantized);
      const floats = tensors.filter(
        (tensor) => isMatrix(tensor) && !isQuantized(tensor) && (isInTower(tensor) || !isTable(tensor)),
      );
      return quantized.length > 0 ? type.config(floats, quantized) : undefined;
    },
    warnings: (tensors) => servingWarnings(tensors, model, type.label),
  };
}
