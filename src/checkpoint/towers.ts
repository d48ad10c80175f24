// The tensors that a multimodal model has beside its language model, in transformers' layout and in mlx-vlm's.

import type { Architecture } from '../models/shared/architecture.js';
import type { VlmLayout, VlmModule } from '../models/shared/vlm.js';
import type { Projector } from '../models/vision/projector.js';
import { applySteps } from '../tensor/rearrange.js';
import { type Step, stepsBetween } from '../tensor/steps.js';
import { type NamedView, viewOf } from '../tensor/view.js';
import type { Weight } from '../tensor/weight.js';
import { Config } from '../text/config.js';
import type { Checkpoint, HfCheckpoint } from './checkpoint.js';
import { missingTensors } from './matching.js';
import { architectureOfCheckpoint } from './model.js';
import { hfProjector, projectorOfConfig } from './projector.js';
import { translate } from './translate.js';

interface TowerWeight {
  readonly weight: Weight;
  readonly module: VlmModule;
  /** Its name within the module. */
  readonly path: string;
}

/** The towers of a model that mlx-vlm has a layout for, with what leads from them to the language model. */
export interface Towers {
  readonly checkpoint: HfCheckpoint;
  readonly architecture: Architecture;
  readonly layout: VlmLayout;
  readonly projector: Projector;
  readonly weights: readonly TowerWeight[];
}

/** Buffers that old checkpoints store, and that every runtime computes. */
const COMPUTED = /(^|\.)(position_ids|inv_freq)$/;

/** One prefix may begin another, so the longest is tried first. */
function prefixesOf({ vision, audio = [] }: VlmLayout): { prefix: string; module: VlmModule }[] {
  return [...vision, ...audio]
    .flatMap((module) => [...module.hf, module.mlx].map((prefix) => ({ prefix, module })))
    .sort((a, b) => b.prefix.length - a.prefix.length);
}

/** Undefined where the layout is not known, or where the config or the files have no tower. */
export function towersOf(checkpoint: Checkpoint): Towers | undefined {
  if (checkpoint.dialect === 'gguf') return undefined;
  const { config } = checkpoint;
  if (!(config instanceof Config) || !config.has('vision_config')) return undefined;
  const architecture = architectureOfCheckpoint(checkpoint);
  const layout = architecture?.mlx?.vlm;
  const projector = projectorOfConfig(config);
  if (!architecture || !projector || !layout?.modelTypes.includes(String(config.get('model_type')))) return undefined;

  const prefixes = prefixesOf(layout);
  const weights = [...checkpoint.weights.values()].flatMap((weight) => {
    const found = prefixes.find(({ prefix }) => weight.name.startsWith(prefix));
    return found ? [{ weight, module: found.module, path: weight.name.slice(found.prefix.length) }] : [];
  });
  return weights.length > 0 ? { checkpoint, architecture, layout, projector, weights } : undefined;
}

/** The checkpoint of the language model alone. A head that mlx-vlm overwrites with the embedding is no part of it. */
export function withoutTowers({ checkpoint, architecture, layout, weights }: Towers): HfCheckpoint {
  const rest = new Map(checkpoint.weights);
  for (const { weight } of weights) rest.delete(weight.name);
  if (checkpoint.dialect === 'mlx' && architecture.mlx?.vlm?.text?.head === 'copy')
    rest.delete(`${layout.head.mlx}weight`);
  return { ...checkpoint, weights: rest };
}

/** Why the model does not compute with a weight, if it does not. */
export function whyUnused({ projector }: Towers, { weight }: TowerWeight): string | undefined {
  if (COMPUTED.test(weight.name)) return 'buffers that the tower computes itself';
  return projector.drops?.find(({ pattern }) => pattern.test(weight.name))?.reason;
}

export function usedWeights(towers: Towers): TowerWeight[] {
  return towers.weights.filter((each) => whyUnused(towers, each) === undefined);
}

function channelsLast({ shape }: Weight): Step[] {
  const kernelAxes = [...shape.keys()].slice(2);
  return [{ kind: 'permute', axes: [0, ...kernelAxes, 1] }];
}

/** Some tools put a tower into an MLX folder as it was. Its kernel then still ends in a patch's square. */
function hasChannelsLast({ dialect }: HfCheckpoint, { shape }: Weight): boolean {
  const [height = 0, width = 0] = shape.slice(-2);
  const endsInPatch = height === width && width > 3;
  return dialect === 'mlx' && !endsInPatch;
}

/** A weight under the name and in the layout of a dialect. */
export function towerViewIn(dialect: 'hf' | 'mlx', towers: Towers, { weight, module, path }: TowerWeight): NamedView {
  const isConvolution = weight.shape.length > 2 && towers.layout.convolutions?.test(path);
  const steps = isConvolution ? channelsLast(weight) : [];
  const taken = hasChannelsLast(towers.checkpoint, weight) ? steps : [];
  return {
    name: (dialect === 'hf' ? module.hf[0] : module.mlx) + path,
    view: applySteps(viewOf(weight), stepsBetween(taken, dialect === 'mlx' ? steps : [])),
  };
}

/** Holds the vision tower against its projector's tensor map. A wrong shape is an error. */
export function matchTower(towers: Towers): { missing: readonly string[]; unexpected: readonly string[] } {
  const seeing = usedWeights(towers).filter(({ module }) => towers.layout.vision.includes(module));
  // No value is read, so each weight needs only the name and the shape that it has in transformers.
  const outline = seeing.map((each): [string, Weight] => {
    const { name, view } = towerViewIn('hf', towers, each);
    return [name, { ...each.weight, shape: view.shape }];
  });
  if (outline.length === 0) return { missing: towers.layout.vision.map(({ hf }) => `${hf[0]}*`), unexpected: [] };
  const { model, missing, unexpected } = hfProjector({
    ...towers.checkpoint,
    dialect: 'hf',
    weights: new Map(outline),
  });
  translate(model, 'hf');
  return { missing, unexpected };
}

export function checkTowerIsWhole(towers: Towers): { unexpected: readonly string[] } {
  const { missing, unexpected } = matchTower(towers);
  if (missing.length > 0) throw missingTensors(towers.checkpoint, towers.architecture, missing);
  return { unexpected };
}
