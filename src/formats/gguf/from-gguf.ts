// What a folder holds beside its weights, rebuilt from a GGUF's metadata.
import { type GgufCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { metadataKeyOf } from '../../checkpoint/metadata-weights.js';
import { ggufModel, type Model } from '../../checkpoint/model.js';
import { readRange } from '../../io/source.js';
import { enclosed } from '../../models/shared/architecture.js';
import { ruleName } from '../../models/shared/rules.js';
import { configFromGguf, StoredSettings } from '../../models/shared/settings.js';
import { literalFile } from '../../plan/plan.js';
import type { TypedTensor } from '../../tensor/draft.js';
import { encodingOf, TORCH_DTYPES, valueCount } from '../../tensor/encoding.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { formatDocument } from '../../text/json-document.js';
import { shortestFloat32 } from '../../text/phrases.js';
import { tokenizerFromGguf } from '../../tokenizers/index.js';
import { CARD_NAME } from '../shared/card.js';
import type { SideFiles } from '../shared/side-files.js';
import { cardText } from './general.js';
import { GENERATION_CONFIG_NAME, generationConfig, tokenIds } from './generation.js';
import { modulesFromGguf } from './modules-from-gguf.js';
import { foreignKeyWarnings, refuseBareFp8, refuseRotated } from './runnable.js';

/** config.json is kept apart from the other files, for the format to amend. */
interface RebuiltSideFiles extends SideFiles {
  readonly config: Config;
  readonly configText: string;
}

/** Far above any head's rotated pairs. */
const MAX_VECTOR_BYTES = 2 ** 16;
/** Without a version, transformers advises a change to any large tokenizer that would alter its ids. */
const TRANSFORMERS_VERSION = '5.0.0';

/** The float type of most values. Quantized ones count as the type that they stand for, if they name one. */
export function mainFloatType(tensors: readonly TensorInfo[]): string {
  const counts = new Map<string, number>([['F32', 0]]);
  for (const { dtype, shape } of tensors) {
    const type = encodingOf(dtype).floatType ?? dtype;
    if (TORCH_DTYPES.has(type)) counts.set(type, (counts.get(type) ?? 0) + valueCount(shape));
  }
  return [...counts].reduce((most, each) => (each[1] > most[1] ? each : most))[0];
}

/** The vectors that no rule takes. One that is not a short F32 vector comes back empty, and is refused where it is used. */
async function readVectors({ weights }: GgufCheckpoint, dropped: Model['dropped']): Promise<Map<string, number[]>> {
  const vectors = new Map<string, number[]>();
  for (const { name, dtype, source, offset, bytes } of dropped.flatMap((each) => weights.get(each.name) ?? [])) {
    const data = await readRange(source, offset, dtype === 'F32' && bytes <= MAX_VECTOR_BYTES ? bytes : 0);
    vectors.set(name, [...new Float32Array(data.buffer)].map(shortestFloat32));
  }
  return vectors;
}

export function jsonText(values: JsonObject): string {
  const present = Object.entries(values).filter(([, value]) => value !== undefined);
  return `${formatDocument(new Map(present), { indent: 2, sortDepth: 1 })}\n`;
}

/** A GGUF's model, for another format. Undefined if its architecture has no tensor map. */
export function modelFromGguf(checkpoint: GgufCheckpoint): Model | undefined {
  refuseRotated(checkpoint, 'only llama.cpp applies that rotation');
  refuseBareFp8(checkpoint);
  return ggufModel(checkpoint);
}

/** `tensors` are those to be written, whose types decide the config's `dtype`. */
export async function sideFilesFromGguf(
  checkpoint: GgufCheckpoint,
  { architecture, config: settings, matches, dropped }: Model,
  tensors: readonly TypedTensor[],
  signal?: AbortSignal,
): Promise<RebuiltSideFiles> {
  const { metadata } = checkpoint;
  const location = locationOf(checkpoint);
  const stored = new StoredSettings(metadata, architecture.gguf, location);
  const modules = modulesFromGguf(checkpoint, stored);
  const rebuilt = configFromGguf(architecture, {
    settings,
    stored,
    vectors: await readVectors(checkpoint, dropped),
    shapeOf: (name) => checkpoint.weights.get(name)?.shape,
    tensorNames: matches.map(({ rule }) => ruleName(rule)),
  });
  const tokenizer = await tokenizerFromGguf(metadata, settings.size('vocab_size'), signal);
  const dtype = TORCH_DTYPES.get(mainFloatType(tensors));
  const values = {
    ...tokenIds(tokenizer),
    // A model that computes with a token's id states it itself.
    ...rebuilt.values,
    dtype,
    torch_dtype: dtype,
    transformers_version: TRANSFORMERS_VERSION,
  };
  const configText = jsonText(enclosed(architecture, values));

  const files = [...tokenizer.files].map(([name, bytes]) => literalFile(name, bytes));
  const generation = generationConfig(tokenizer, metadata, location);
  if (generation.values && architecture.text.head)
    files.push(literalFile(GENERATION_CONFIG_NAME, jsonText(generation.values)));
  const foreign = foreignKeyWarnings(metadata, new Set(matches.map(({ rule }) => metadataKeyOf(rule))));
  const card = await cardText(metadata);
  if (card) files.push(literalFile(CARD_NAME, card));
  return {
    config: new Config(JSON.parse(configText), `The ${CONFIG_NAME} rebuilt from ${location}`),
    configText,
    files: [...files, ...modules.files],
    warnings: [...rebuilt.warnings, ...foreign, ...tokenizer.warnings, ...generation.warnings, ...modules.warnings],
  };
}
