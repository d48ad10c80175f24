// How mlx-vlm holds a multimodal model. Its towers differ from transformers' only in their prefixes and convolutions.

import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';

/** A part of a model, by how the names of its tensors begin. */
export interface VlmModule {
  /** As the model is published, and then as transformers may save it. */
  readonly hf: readonly [published: string, ...others: string[]];
  readonly mlx: string;
}

export interface VlmLayout {
  /** The `model_type`s of the whole model. */
  readonly modelTypes: readonly string[];
  /** The language model but for its head. */
  readonly body: VlmModule;
  readonly head: VlmModule;
  /** The vision tower, and what leads from it to the language model. A model needs all of them. */
  readonly vision: readonly VlmModule[];
  /** The same for sound, which only some models have. */
  readonly audio?: readonly VlmModule[];
  /** Matches the weights that MLX stores with their input channels last. */
  readonly convolutions?: RegExp;
  /** What transformers takes for absent keys where mlx-vlm takes something else, besides the projector's defaults. */
  readonly defaults?: JsonObject;
  /** The keys that mlx-vlm needs otherwise than transformers writes them, within their sections of config.json. */
  readonly config?: (settings: Config) => JsonObject;
  /** Set where mlx-vlm reads the language model's settings from the top of config.json. */
  readonly isFlat?: boolean;
}

/** A module that transformers 5 keeps within `model`, and published checkpoints beside it. */
export function outerModule(name: string, mlx = name): VlmModule {
  return { hf: [name, `model.${name}`], mlx };
}

/** A module that is within `model` everywhere but in mlx-vlm. */
export function innerModule(name: string, mlx = name): VlmModule {
  return { hf: [`model.${name}`, name], mlx };
}

const MLX_BODY = 'language_model.model.';
const MLX_HEAD = 'language_model.lm_head.';

/** A language model that is published as transformers 5 holds it. */
export const INNER_TEXT: Pick<VlmLayout, 'body' | 'head'> = {
  body: { hf: ['model.language_model.'], mlx: MLX_BODY },
  head: { hf: ['lm_head.'], mlx: MLX_HEAD },
};

/** One that is published as a whole model within the other. */
export const OUTER_TEXT: Pick<VlmLayout, 'body' | 'head'> = {
  body: { hf: [MLX_BODY], mlx: MLX_BODY },
  head: { hf: [MLX_HEAD], mlx: MLX_HEAD },
};

/** A tower that has the level `vision_model` in mlx-vlm, and that transformers saves with it or without. */
export function nestedTower(published: 'nested' | 'flat'): VlmModule {
  const [nested, flat] = ['vision_tower.vision_model.', 'vision_tower.'];
  const [first, second] = published === 'nested' ? [nested, flat] : [flat, nested];
  return { hf: [first, second, `model.${nested}`, `model.${flat}`], mlx: nested };
}

/** What mlx-vlm has built into the towers that descend from SigLIP. */
export const SIGLIP_ASSUMES = { 'vision_config.hidden_act': ['gelu_pytorch_tanh', 'gelu_new', 'gelu_fast'] };

/** A name of the language model in either dialect, as the multimodal model has it in `dialect`. */
export function textNameIn({ body, head }: VlmLayout, dialect: 'hf' | 'mlx', name: string): string {
  const prefixOf = (module: VlmModule): string => (dialect === 'hf' ? module.hf[0] : module.mlx);
  const bare = name.replace(/^((language_model|model)\.)+/, '');
  if (bare.startsWith('mtp.')) return name;
  return bare.startsWith('lm_head.') ? bare.replace('lm_head.', prefixOf(head)) : prefixOf(body) + bare;
}
