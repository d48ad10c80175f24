// `--mmproj` for a GGUF: joins the projector to its language model, under the names and with the files that the
// multimodal model has in transformers.

import {
  type Checkpoint,
  type GgufCheckpoint,
  isProjector,
  locationOf,
  PROJECTOR_PREFIX,
} from '../../checkpoint/checkpoint.js';
import { missingTensors, refuseUnexpected } from '../../checkpoint/matching.js';
import type { Model } from '../../checkpoint/model.js';
import {
  ggufProjector,
  type MatchedProjector,
  projectorsOfGguf,
  projectorType,
  TYPE_KEY,
  unknownProjector,
} from '../../checkpoint/projector.js';
import { translate } from '../../checkpoint/translate.js';
import { type GgufMetadata, plainValue } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { extrasOf, textModelOf } from '../../models/shared/architecture.js';
import { StoredSettings, spelledSettings } from '../../models/shared/settings.js';
import { COLOURS, TEXT_WIDTH } from '../../models/vision/projector.js';
import { literalFile, type PlannedFile } from '../../plan/plan.js';
import { type Draft, kept } from '../../tensor/draft.js';
import type { JsonObject } from '../../text/json.js';
import { formatDocument, parseDocument, pythonFloat } from '../../text/json-document.js';
import { listSome, shortestFloat32 } from '../../text/phrases.js';
import type { Target } from '../shared/format.js';
import { jsonText } from './from-gguf.js';
import { IMAGES_NAME, PROCESSOR_NAME } from './projector.js';

const usage = (message: string): WeightsmithError => new WeightsmithError('usage', message);

/** True if `--mmproj` names a projector to read, and false if one to write. A job that can do neither is refused. */
export function joinsProjector(source: Checkpoint, { format }: Target): source is GgufCheckpoint {
  const [from, to] = [source.dialect, format?.name ?? 'hf'];
  if (from !== 'gguf' && to === 'gguf') return false;
  if (from === 'gguf' && to === 'hf') return true;
  const found = '--mmproj is for a conversion from a folder to GGUF, or from GGUF to a folder for transformers.';
  if (from !== 'gguf')
    throw usage(`${found} Leave it out: safetensors keep their vision encoder, for MLX with --vision.`);
  if (to === 'gguf') throw usage(`${found} Leave it out: the projector serves the new GGUF as it is.`);
  throw usage(`${found} Convert with --to hf first, and then to MLX with --vision.`);
}

/** The language model with its projector's file. The two must be told apart by their names, as a receipt lists both. */
export function withProjector(model: GgufCheckpoint, projector: Checkpoint): GgufCheckpoint {
  if (isProjector(model)) {
    throw usage(`${locationOf(model)} is a projector. Give the language model as the source, and this to --mmproj.`);
  }
  if (projector.dialect !== 'gguf' || !isProjector(projector)) {
    throw usage(`${locationOf(projector)} is not a projector. Give --mmproj the model's mmproj GGUF.`);
  }
  const names = new Set(model.files.map(({ source }) => source.name));
  if (projector.files.some(({ source }) => names.has(source.name))) {
    throw usage(`${locationOf(projector)} has the same file name as the language model. Rename one of them.`);
  }
  return { ...model, projector };
}

function matchingProjector(checkpoint: GgufCheckpoint, { architecture, config }: Model): MatchedProjector {
  const location = locationOf(checkpoint);
  const candidates = projectorsOfGguf(checkpoint.metadata);
  const [found] = candidates;
  if (!found) throw unknownProjector(location, `a projector of the type "${projectorType(checkpoint.metadata)}"`);
  const ofAnother = (fault: string): WeightsmithError =>
    usage(`${location} ${fault}. Give --mmproj the file that was published with the model.`);
  const own = candidates.find(({ whole }) => whole.families.includes(architecture));
  if (!own) {
    throw ofAnother(
      `is a projector of ${found.label}, which transformers cannot join to a ${architecture.label} model`,
    );
  }
  const matched = ggufProjector(checkpoint, own);
  const { model, missing, unexpected } = matched;
  const [gives, takes] = [model.config.size(TEXT_WIDTH), config.size('hidden_size')];
  if (gives !== takes) throw ofAnother(`is for a language model of width ${gives}, and this one has ${takes}`);
  if (missing.length > 0) throw missingTensors(checkpoint, model.architecture, missing);
  refuseUnexpected(checkpoint, model.architecture, unexpected, 'Check that its metadata belongs to these weights.');
  return matched;
}

/** `vision_config`, and the projector's settings that lie beside it. */
function visionConfig({ projector, model }: MatchedProjector, implied: JsonObject): JsonObject {
  const { outerKeys = [], defaults = {} } = projector;
  const all = Object.entries({ ...spelledSettings(model.architecture.text, model.config), ...implied });
  const stated = all.filter(([key]) => !key.startsWith('_') && (key !== TEXT_WIDTH || key in defaults));
  return {
    ...Object.fromEntries(stated.filter(([key]) => outerKeys.includes(key))),
    vision_config: Object.fromEntries(stated.filter(([key]) => !outerKeys.includes(key))),
  };
}

function tokenIds({ projector }: MatchedProjector, metadata: GgufMetadata): { ids: JsonObject; warnings: Warning[] } {
  const stored = metadata.get('tokenizer.ggml.tokens');
  const tokens = stored ? (plainValue(stored) as string[]) : [];
  const wanted = Object.entries(projector.whole.tokens);
  const present = wanted.filter(([, token]) => tokens.includes(token));
  const absent = wanted.filter(([, token]) => !tokens.includes(token)).map(([key, token]) => `${token} (${key})`);
  const message = `The GGUF's tokenizer lacks ${listSome(absent)}, so config.json has transformers' default.`;
  return {
    ids: Object.fromEntries(present.map(([key, token]) => [key, tokens.indexOf(token)])),
    warnings: warningIf(absent.length > 0, 'setting-guessed', message),
  };
}

function processorFiles({ projector, model }: MatchedProjector, stored: StoredSettings): PlannedFile[] {
  const { images, processor } = projector.images.fromGguf(stored, model.config);
  const colours = (key: string): unknown[] =>
    stored
      .numbers(`vision.${key}`)
      .slice(0, COLOURS)
      .map((value) => pythonFloat(shortestFloat32(value)));
  const normalizing = { do_normalize: true, image_mean: colours('image_mean'), image_std: colours('image_std') };
  return [
    literalFile(IMAGES_NAME, jsonText({ ...images, ...normalizing, processor_class: processor.processor_class })),
    literalFile(PROCESSOR_NAME, jsonText(processor)),
  ];
}

/** These say what kind of file it is, or are of an audio encoder, whose tensors are named as dropped. */
const NO_SETTING = new RegExp(`^(has_\\w+|audio\\..*|(vision\\.)?${TYPE_KEY})$`);

function unreadWarnings({ model: { architecture, config } }: MatchedProjector, stored: StoredSettings): Warning[] {
  const known = [
    ...architecture.text.settings.map(({ gguf }) => gguf),
    ...extrasOf(architecture, config).metadata.map(([key]) => key),
  ];
  const unread = stored.unreadKeys.filter((key) => !known.includes(key) && !NO_SETTING.test(key));
  const keys = unread.map((key) => `${PROJECTOR_PREFIX}.${key}`);
  const message = `The folder has no place for ${listSome(keys, 20)}, so results may differ from llama.cpp's.`;
  return warningIf(unread.length > 0, 'setting-ignored', message);
}

const TOKENIZER_CONFIG_NAME = 'tokenizer_config.json';

function withNamedTokens(file: PlannedFile, tokens: Readonly<Record<string, string>> | undefined): PlannedFile {
  if (file.name !== TOKENIZER_CONFIG_NAME || !tokens) return file;
  const document = parseDocument(Buffer.from(file.header).toString(), file.name);
  return literalFile(file.name, `${formatDocument(document.set('extra_special_tokens', tokens), { indent: 2 })}\n`);
}

interface JoinedModel {
  /** Its `enclosingConfig` has the projector's settings. */
  readonly languageModel: Model;
  /** The language model's tensors under their names in the whole, and the projector's. */
  withTower<Text extends Draft>(text: Text): Text;
  /** The language model's side files, with what the processor needs. */
  sideFiles(files: readonly PlannedFile[]): PlannedFile[];
}

/** `checkpoint` has the language model, and `ofProjector` its projector. */
export function joinProjector(checkpoint: GgufCheckpoint, text: Model, ofProjector: GgufCheckpoint): JoinedModel {
  const matched = matchingProjector(ofProjector, text);
  const { projector, model } = matched;
  const { whole } = projector;
  const stored = new StoredSettings(ofProjector.metadata, PROJECTOR_PREFIX, locationOf(ofProjector));
  const implied = projector.impliedSettings(stored, (name) => ofProjector.weights.get(name)?.shape);
  const tokens = tokenIds(matched, checkpoint.metadata);
  const enclosingConfig = {
    architectures: [whole.className],
    model_type: whole.modelTypes[0],
    text_config: { model_type: textModelOf(text.architecture).model_type },
    ...visionConfig(matched, implied),
    ...tokens.ids,
    ...whole.config,
  };
  const processor = processorFiles(matched, stored);
  const copies = new Set(Object.keys(projector.tokenRows ?? {}));
  return {
    languageModel: { ...text, architecture: { ...text.architecture, enclosingConfig } },
    withTower: (draft) => ({
      ...draft,
      tensors: [
        ...draft.tensors.map((tensor) => ({ ...tensor, name: whole.textName(tensor.name) })),
        ...translate(model, 'hf').map(kept),
      ],
      dropped: [...draft.dropped, ...model.dropped.filter(({ name }) => !copies.has(name))],
      warnings: [...draft.warnings, ...tokens.warnings, ...unreadWarnings(matched, stored)],
    }),
    sideFiles: (files) => [...files.map((file) => withNamedTokens(file, whole.namedTokens)), ...processor],
  };
}
