import { type GgufMetadata, metadataString } from '../containers/gguf/values.js';
import type { SafetensorsMetadata } from '../containers/safetensors.js';
import { type Warning, WeightsmithError } from '../errors.js';
import type { Folder, Source } from '../io/source.js';
import type { View } from '../tensor/view.js';
import type { StoredTensor, Weight } from '../tensor/weight.js';
import type { Config } from '../text/config.js';

/** An ecosystem's names and layout for a model. */
export type Dialect = 'hf' | 'gguf' | 'mlx';

export interface WeightFile {
  readonly source: Source;
  readonly tensors: readonly StoredTensor[];
}

interface Opened {
  /** The name of the format that opened it. */
  readonly format: string;
  readonly folder: Folder;
  /** The file that the user named, if they did not name the folder. */
  readonly namedFile: string | undefined;
  readonly files: readonly WeightFile[];
  /** Whether its config and tokenizer lie beside those files. If not, whatever does is a stranger. */
  readonly hasSideFiles: boolean;
  /** By name, in the order of the files. */
  readonly weights: ReadonlyMap<string, Weight>;
  readonly warnings: readonly Warning[];
}

/** A model with a config.json. */
export interface HfCheckpoint extends Opened {
  readonly dialect: 'hf' | 'mlx';
  readonly container: 'safetensors' | 'pytorch' | 'flash-moe';
  readonly metadata: SafetensorsMetadata;
  /** A fault in config.json is kept rather than thrown, because only some jobs need the config. */
  readonly config: Config | Error | undefined;
  readonly configText?: string;
  /** Set where the config names a `quant_method`. With a `refusal`, its tensors are not grouped into weights. */
  readonly quantization?: { readonly method: string; readonly refusal?: string };
  /** Set where a trainer's wrappers, which `pattern` matches, are taken out of the weights' names. Files keep theirs. */
  readonly wrapping?: { readonly pattern: RegExp; readonly storedNames: ReadonlyMap<string, string> };
  /** Set where the files list the tensors in the order of the model's modules, as a state dictionary does. */
  readonly isInModuleOrder?: boolean;
}

export interface GgufCheckpoint extends Opened {
  readonly dialect: 'gguf';
  readonly container: 'gguf';
  /** A GGUF keeps all this in its metadata. */
  readonly config?: undefined;
  readonly configText?: undefined;
  readonly quantization?: undefined;
  readonly wrapping?: undefined;
  readonly metadata: GgufMetadata;
  /** Set where a job is given the model's projector too. */
  readonly projector?: GgufCheckpoint;
}

/** A model as its headers describe it. No weight has been read. */
export type Checkpoint = HfCheckpoint | GgufCheckpoint;

/** What a checkpoint's own files say. */
export type Contents = Omit<HfCheckpoint, Placing> | Omit<GgufCheckpoint, Placing>;
type Placing = 'format' | 'folder' | 'namedFile';

/** How receipts and reports name a checkpoint: no home folder and no token. */
export function originOf({ folder, namedFile }: Pick<Checkpoint, 'folder' | 'namedFile'>): string {
  if (namedFile === undefined) return folder.origin;
  return folder.path === undefined ? `${folder.origin.replace(/\/$/, '')}/${namedFile}` : namedFile;
}

/** How errors name a checkpoint. */
export function locationOf({ folder, files }: Checkpoint): string {
  const [first] = files;
  return first && files.length === 1 ? first.source.location : folder.location;
}

/** The files that hold its weights, by name. */
export function weightSources(checkpoint: Checkpoint): Map<string, Source> {
  const projector = checkpoint.dialect === 'gguf' ? checkpoint.projector : undefined;
  const files = [...checkpoint.files, ...(projector?.files ?? [])];
  return new Map(files.map(({ source }) => [source.name, source]));
}

/** The same, with the other files of its folder that some views read. */
export async function sourcesOfViews(checkpoint: Checkpoint, views: readonly View[]): Promise<Map<string, Source>> {
  const sources = weightSources(checkpoint);
  for (const { extents } of views) {
    for (const { file } of extents) {
      if (!sources.has(file)) sources.set(file, (await checkpoint.folder.open(file)) as Source);
    }
  }
  return sources;
}

export function requireGguf(checkpoint: Checkpoint, remedy: string): GgufCheckpoint {
  if (checkpoint.dialect === 'gguf') return checkpoint;
  throw new WeightsmithError('usage', `${locationOf(checkpoint)} is not a GGUF. ${remedy}`);
}

/** A projector's `general.architecture`, and so the start of its keys. */
export const PROJECTOR_PREFIX = 'clip';

export function isProjector({ dialect, metadata }: Checkpoint): boolean {
  return dialect === 'gguf' && metadataString(metadata, 'general.architecture') === PROJECTOR_PREFIX;
}
