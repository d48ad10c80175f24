// `--mmproj` for a folder: writes the projector as a second GGUF, beside that of the language model.

import fs from 'node:fs';
import path from 'node:path';
import { type Checkpoint, type HfCheckpoint, locationOf, PROJECTOR_PREFIX } from '../../checkpoint/checkpoint.js';
import { missingTensors, passOver } from '../../checkpoint/matching.js';
import { hfModel, weightWithRole } from '../../checkpoint/model.js';
import { hfProjector, type MatchedProjector, partTower, TYPE_KEY } from '../../checkpoint/projector.js';
import { translate } from '../../checkpoint/translate.js';
import { readGguf } from '../../containers/gguf/read.js';
import { type GgufMetadata, plainValue, scalarValue } from '../../containers/gguf/values.js';
import { ggufHeader } from '../../containers/gguf/write.js';
import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { destinationAt, stemOf } from '../../io/output/destination.js';
import { type Folder, readWhole } from '../../io/source.js';
import { extrasOf, type GgufExtra, ignoredSetting, type MetadataEntry } from '../../models/shared/architecture.js';
import { checkAssumptions } from '../../models/shared/assumptions.js';
import { settingsToMetadata } from '../../models/shared/settings.js';
import { COLOURS, type Projector } from '../../models/vision/projector.js';
import { headerSource, type Plan, type PlannedFile } from '../../plan/plan.js';
import { findPreset } from '../../recipes/presets.js';
import { checkConvertible, droppedWarnings, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { sliceOf } from '../../tensor/rearrange.js';
import { type NamedView, viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { Config } from '../../text/config.js';
import { parseJsonObject } from '../../text/json.js';
import { unlessItFails } from '../../unless-it-fails.js';
import type { Target } from '../shared/format.js';
import { mainFloatType } from './from-gguf.js';
import { QUANTIZATION_VERSION } from './plan.js';

export const IMAGES_NAME = 'preprocessor_config.json';
export const PROCESSOR_NAME = 'processor_config.json';

/** The file's name. One receipt lists both files, so they lie in one folder. */
function projectorName(location: string, { destination }: Target): string {
  const refusal = (fault: string): WeightsmithError => {
    const example = path.join(path.dirname(destination.location), `mmproj-${stemOf(destination.receiptName)}.gguf`);
    return new WeightsmithError('usage', `--mmproj ${location} ${fault}. Name a file such as ${example}.`);
  };
  const own = destinationAt(location, 'file');
  const name = path.basename(own.path);
  const realFolder = (folder: string): string => unlessItFails(() => fs.realpathSync(folder)) ?? folder;
  if (!/\.gguf$/i.test(location)) throw refusal('does not end in .gguf');
  if (realFolder(own.folder) !== realFolder(destination.folder)) throw refusal("is not in the model's folder");
  if (stemOf(name).toLowerCase() === stemOf(destination.receiptName).toLowerCase()) {
    throw refusal("has the name of the model's own file");
  }
  return name;
}

// How a picture is prepared.

async function readConfig(folder: Folder, name: string): Promise<Config | undefined> {
  const source = await folder.open(name);
  return source && new Config(parseJsonObject(await readWhole(source), source.location), source.location);
}

/** As in transformers, the section of the processor's file overrules the older file. */
async function readImageProcessor(folder: Folder): Promise<Config> {
  const processor = await readConfig(folder, PROCESSOR_NAME);
  if (processor?.has('image_processor')) return processor.section('image_processor');
  return (await readConfig(folder, IMAGES_NAME)) ?? new Config({}, IMAGES_NAME);
}

/** A single number serves every colour. */
function byColour(processor: Config, key: string, usual: readonly number[]): readonly number[] {
  const stated = processor.with({ [key]: [processor.get(key) ?? usual].flat() }).numbers(key);
  if (stated.length === 1) return Array<number>(COLOURS).fill(stated[0] as number);
  if (stated.length === COLOURS) return stated;
  throw processor.fault(key, `${COLOURS} numbers`);
}

function colourExtras({ images, label }: Projector, processor: Config): GgufExtra[] {
  const normalizes = processor.flag('do_normalize', true);
  const metadata: MetadataEntry[] = [
    ['vision.image_mean', 'float32', normalizes ? byColour(processor, 'image_mean', images.mean) : [0, 0, 0]],
    ['vision.image_std', 'float32', normalizes ? byColour(processor, 'image_std', images.std) : [1, 1, 1]],
  ];
  const isGuessed = normalizes && !(processor.has('image_mean') && processor.has('image_std'));
  const guess = `No ${IMAGES_NAME} gives image_mean and image_std, so those of the published ${label} are taken.`;
  const scale = processor.flag('do_rescale', true) ? processor.number('rescale_factor', 1 / 255) : 1;
  const isOtherScale = Math.abs(scale * 255 - 1) > 1e-4;
  return [
    { metadata, warnings: warningIf(isGuessed, 'setting-guessed', guess) },
    isOtherScale ? ignoredSetting(`llama.cpp divides pixels by 255, whatever rescale_factor and do_rescale say.`) : {},
  ];
}

/** The projector's `clip.*` keys. */
export async function projectorSettings(
  { projector, model: { architecture, config } }: MatchedProjector,
  folder: Folder,
): Promise<{ metadata: GgufMetadata; warnings: Warning[] }> {
  const processor = await readImageProcessor(folder);
  const kind: MetadataEntry[] = [
    ['has_vision_encoder', 'bool', true],
    [projector.typeKey ?? TYPE_KEY, 'string', projector.type],
  ];
  const extras: GgufExtra[] = [
    { metadata: kind },
    extrasOf(architecture, config),
    ...colourExtras(projector, processor),
    ...(projector.images.extras?.(processor, config) ?? []),
  ];
  const entries = extras.flatMap(({ metadata = [] }) => metadata);
  return {
    metadata: settingsToMetadata(architecture, config, entries),
    warnings: extras.flatMap(({ warnings = [] }) => warnings),
  };
}

// The tensors.

/** `header` is the language model's, whose tokens give the rows. */
function tokenRows({ tokenRows = {} }: Projector, languageModel: HfCheckpoint, header: GgufMetadata): NamedView[] {
  return Object.entries(tokenRows).map(([name, token]) => {
    const tokens = header.get('tokenizer.ggml.tokens');
    const row = (tokens ? (plainValue(tokens) as string[]) : []).indexOf(token);
    if (row === -1) {
      const found = `The tokenizer of ${locationOf(languageModel)} has no token ${token}, whose embedding the projector needs.`;
      throw new WeightsmithError('bad-tokenizer', `${found} Copy in the tokenizer files of the base model.`);
    }
    const embedding = viewOf(weightWithRole(hfModel(languageModel), 'embedding') as Weight);
    const [, width = 0] = embedding.shape;
    return { name, view: sliceOf(embedding, row * width, [width]) };
  });
}

/** F16 beside a quantized model, and otherwise the type of the model's matrices. */
function fileTypeBeside({ files }: Plan): string {
  const matrices = files.flatMap(({ tensors }) => tensors).filter(({ shape }) => shape.length > 1);
  return matrices.some(({ dtype }) => encodingOf(dtype).kind === 'quantized') ? 'F16' : mainFloatType(matrices);
}

function withType(tensor: NamedView, projector: Projector, fileType: string): TypedTensor {
  const { name, view, role } = tensor;
  const own = projector.typeOf?.(name, fileType);
  if (own) return typed(tensor, own, 'as llama.cpp needs it in this projector');
  // Of the narrow floats, llama.cpp's convolutions take only F16.
  const isConvolution = role === 'convolution' && fileType !== 'F16';
  const isF32 = view.shape.length < 2 || role === 'position-embedding' || isConvolution;
  return isF32 ? typed(tensor, 'F32', 'always F32 in GGUF') : typed(tensor, fileType, "the projector's type");
}

/** These tell of the language model's file, and not of where the model comes from. */
const OF_LANGUAGE_MODEL = /^general\.(architecture|type|file_type|quantization_version|size_label|sampling\..*)$/;

function generalKeys(header: GgufMetadata, fileType: string): GgufMetadata {
  return new Map([
    ['general.architecture', scalarValue('string', PROJECTOR_PREFIX)],
    ['general.type', scalarValue('string', 'mmproj')],
    ...[...header].filter(([key]) => key.startsWith('general.') && !OF_LANGUAGE_MODEL.test(key)),
    ['general.file_type', scalarValue('uint32', findPreset(fileType)?.fileType ?? 0)],
    ['general.quantization_version', scalarValue('uint32', QUANTIZATION_VERSION)],
  ]);
}

/** Plans the language model with `planModel`, and adds the projector's file. */
export async function planWithProjector(
  checkpoint: Checkpoint,
  target: Target & { readonly mmproj: string },
  planModel: (languageModel: Checkpoint) => Promise<Plan>,
): Promise<Plan> {
  const name = projectorName(target.mmproj, target);
  if (checkpoint.dialect !== 'hf') {
    const found = `${locationOf(checkpoint)} is not in transformers' layout, from which a projector is written.`;
    throw new WeightsmithError('usage', `${found} Convert it with --to hf first, or start from the original model.`);
  }
  const { tower, languageModel } = partTower(checkpoint);
  const matched = hfProjector(tower);
  const { projector, model, missing, unexpected } = matched;
  const assumptions = checkAssumptions(model.architecture, model.config);
  if (missing.length > 0) throw missingTensors(tower, model.architecture, missing);
  const dropped = [...model.dropped, ...passOver(tower, model.architecture, unexpected, model.matches)];
  const settings = await projectorSettings(matched, checkpoint.folder);

  const plan = await planModel(languageModel);
  const { metadata: header } = await readGguf(headerSource(plan.files[0] as PlannedFile));
  const fileType = fileTypeBeside(plan);
  const views = [...translate(model, 'gguf'), ...tokenRows(projector, languageModel, header)];
  const tensors = views.map((tensor) => withType(tensor, projector, fileType));
  checkConvertible(tensors);
  const metadata = new Map([...generalKeys(header, fileType), ...settings.metadata]);
  return {
    ...plan,
    files: [...plan.files, { name, ...ggufHeader(metadata, tensors) }],
    dropped: [...plan.dropped, ...dropped],
    warnings: [...plan.warnings, ...assumptions, ...settings.warnings, ...droppedWarnings(dropped)],
  };
}
