import type { Source } from '../io/source.js';
import { mapInBatches } from '../io/source.js';
import { CONFIG_NAME } from '../text/config.js';
import type { Checkpoint } from './checkpoint.js';
import { isHidden, isWeightFileName } from './choose-files.js';

/** MTPLX's settings, which name the precision of the floats. */
export const RUNTIME_NAME = 'mtplx_runtime.json';

/** sentence-transformers' list of the steps that follow the model. */
export const MODULES_NAME = 'modules.json';

const USUAL_SIDE_FILES = [
  CONFIG_NAME,
  'added_tokens.json',
  'chat_template.jinja',
  'chat_template.json',
  'config_sentence_transformers.json',
  'generation_config.json',
  'hadamard_packing.json',
  'merges.txt',
  MODULES_NAME,
  'preprocessor_config.json',
  'processor_config.json',
  'quantize_config.json',
  'sentence_bert_config.json',
  'special_tokens_map.json',
  'spiece.model',
  'tokenizer.json',
  'tokenizer.model',
  'tokenizer_config.json',
  'vocab.json',
  'vocab.txt',
];

/** Receipts, audits, manifests and a pack's own files are true only of the weights that they came with. */
export function describesWeights(name: string): boolean {
  return /\.(receipt|audit)\.json$|conversion_manifest\.json$|^(model_weights|expert_index)\.json$/i.test(name);
}

/**
 * The files that go with the weights: all else at the top of a named folder.
 * A named file may lie among strangers, so beside it only the usual names count.
 */
export async function openSideFiles({ folder, namedFile, files, hasSideFiles }: Checkpoint): Promise<Source[]> {
  if (!hasSideFiles) return [];
  const weightFiles = new Set(files.map((file) => file.source.name));
  const candidates = namedFile === undefined ? (folder.names ?? USUAL_SIDE_FILES) : USUAL_SIDE_FILES;
  const names = candidates.filter(
    (name) => !weightFiles.has(name) && !isWeightFileName(name) && !isHidden(name) && !describesWeights(name),
  );
  const sources = await mapInBatches(names, (name) => folder.open(name));
  return sources.filter((source) => source !== undefined);
}

/** Where MTPLX looks for the layers that mlx-lm must not see. The first is the one written. */
export const MTP_FILE_NAMES = ['mtp.safetensors', 'mtp/weights.safetensors', 'model-mtp.safetensors'] as const;
