// The bits and group size of each MLX module. Like mlx-lm, it works them out for a module that the config does not list.
import { AFFINE_BITS, AFFINE_GROUPS, type Grid } from '../../encodings/affine.js';
import { WORD_BITS } from '../../encodings/packings/scaled-layout.js';
import { rowLength } from '../../encodings/registry.js';
import { WeightsmithError } from '../../errors.js';
import { architectureOfConfig } from '../../models/architectures/index.js';
import { type Config, textConfig } from '../../models/config.js';
import { mlxName } from '../../models/mlx.js';
import { completeSettings } from '../../models/settings.js';
import { type GridLookup, gridsOfConfig } from '../affine-weights.js';
import type { Weight } from '../checkpoint.js';

/** What follows the last name that wraps a language model, so that any prefix will do. */
const unprefixed = (name: string): string => name.replace(/^((language_model|model|transformer)\.)+/, '');

/** Each weight's count of inputs, by the architecture's table. A fault in the config is for a later step to report. */
function inputsByTable(outer: Config): Map<string, number | undefined> {
  const architecture = architectureOfConfig(outer);
  if (!architecture) return new Map();
  try {
    const config = completeSettings(architecture, textConfig(outer).with({ vocab_size: 1 }));
    return new Map(
      architecture.tensors(config).map((rule) => {
        const inputs = rule.shape.at(architecture.conv1d?.test(rule.hf) ? 0 : -1);
        return [unprefixed(mlxName(architecture.mlx, rule, config)), inputs];
      }),
    );
  } catch (error) {
    if (error instanceof WeightsmithError) return new Map();
    throw error;
  }
}

/** Shapes fix only the product of bits and group size. */
function gridsThatFit(codes: Weight, scales: Weight): Grid[] {
  const bitsInGroup = (rowLength(codes.shape) * WORD_BITS) / rowLength(scales.shape);
  const grids = AFFINE_GROUPS.map((group) => ({ bits: bitsInGroup / group, group }));
  return grids.filter(({ bits }) => AFFINE_BITS.includes(bits));
}

/** Without a table: a feed-forward part's last matrix takes an inner size, and most others the hidden state. */
function likelyInputs(module: string, outer: Config): unknown[] {
  const sizeKey = /\.(down_proj|fc2|w2)$/.test(module) ? /intermediate_size$/ : /^hidden_size$/;
  return Object.entries(textConfig(outer).values).flatMap(([key, size]) => (sizeKey.test(key) ? [size] : []));
}

/** Where nothing settles it, the config's grid is given, and then found not to fit. */
export function gridsOfModules(stored: ReadonlyMap<string, Weight>, quantization: Config, outer: Config): GridLookup {
  const declared = gridsOfConfig(quantization);
  const inputsOf = inputsByTable(outer);
  return (module) => {
    const [codes, scales] = [stored.get(`${module}.weight`), stored.get(`${module}.scales`)];
    if (quantization.has(module) || !codes || !scales) return declared(module);
    // Only the other modes have scales of one byte.
    if (scales.dtype === 'U8') return undefined;
    const stated = declared(module);
    const grids = gridsThatFit(codes, scales);
    const inputsWith = ({ group }: Grid): number => group * rowLength(scales.shape);
    const inputs = inputsOf.get(unprefixed(codes.name));
    if (inputs !== undefined) return grids.find((grid) => inputsWith(grid) === inputs) ?? stated;
    if (grids.some(({ bits, group }) => bits === stated?.bits && group === stated.group)) return stated;
    const likely =
      grids.length > 1 ? grids.filter((grid) => likelyInputs(module, outer).includes(inputsWith(grid))) : grids;
    return likely.length === 1 ? likely[0] : stated;
  };
}
