// Finds the model that an adapter was trained on, and reads its config and headers.
import path from 'node:path';
import { type Checkpoint, type HfCheckpoint, locationOf } from '../../../checkpoint/checkpoint.js';
import { architectureOfCheckpoint, type Model } from '../../../checkpoint/model.js';
import { translate } from '../../../checkpoint/translate.js';
import { WeightsmithError } from '../../../errors.js';
import { openCheckpoint } from '../../../formats/index.js';
import { REPOSITORY } from '../../../io/hub/reference.js';
import { statIfPresent } from '../../../io/local.js';
import type { Folder } from '../../../io/source.js';
import type { ExtraInputs } from '../../../run/inputs.js';
import { CONFIG_NAME, type Config } from '../../../text/config.js';
import { readerOf } from '../base.js';
import { declaredBase } from '../open.js';

export interface Base {
  readonly checkpoint: Checkpoint;
  readonly model: Model;
}

const NAME_IT = 'Name the model that it was trained on with --base';

/**
 * As in PEFT, a path beats a name on the Hub. The config is data, so it cannot name a URL, and a remote one cannot name
 * a file on this machine.
 */
function addressOf(name: string, config: Config, folder: Folder): string | undefined {
  const starts = folder.path === undefined ? [] : ['.', path.dirname(folder.path), folder.path];
  const local = starts.map((start) => path.resolve(start, name)).find((each) => statIfPresent(each));
  if (local !== undefined || !REPOSITORY.test(name)) return local;
  const revision = config.text('revision', '');
  return `hf://${name}${revision && `@${encodeURIComponent(revision)}`}`;
}

async function openDeclared(adapter: HfCheckpoint, config: Config, inputs: ExtraInputs): Promise<Checkpoint> {
  const name = declaredBase(config);
  if (name === undefined) {
    const found = `${locationOf(adapter)} is an adapter, and ${config.location} names no base model.`;
    const remedy = `${NAME_IT}, or give that as the source and merge the adapter with --lora.`;
    throw new WeightsmithError('unknown-architecture', `${found} ${remedy}`);
  }
  const named = `${config.location} names ${name} as its base model`;
  const address = addressOf(name, config, adapter.folder);
  if (address === undefined) {
    const fault =
      adapter.folder.path === undefined ? 'no name on the Hub' : 'neither a path here nor a name on the Hub';
    throw new WeightsmithError('not-found', `${named}, which is ${fault}. ${NAME_IT}.`);
  }
  try {
    return await openCheckpoint(await inputs.location(address));
  } catch (error) {
    if (!(error instanceof WeightsmithError) || error.code === 'interrupted') throw error;
    const message = `${named}, which cannot be read. ${error.message} You can also name a copy or a GGUF of it with --base.`;
    throw new WeightsmithError(error.code, message, { cause: error });
  }
}

/** `given` is the user's `--base`. */
export async function openBase(
  adapter: HfCheckpoint,
  config: Config,
  given: string | undefined,
  inputs: ExtraInputs,
): Promise<Base> {
  const checkpoint =
    given === undefined
      ? await openDeclared(adapter, config, inputs)
      : await openCheckpoint(await inputs.location(given));
  const { folder, files, dialect, hasSideFiles } = checkpoint;
  if (dialect === 'gguf' && !architectureOfCheckpoint(checkpoint)) {
    const found = `The base ${locationOf(checkpoint)} has an architecture without a tensor map`;
    throw new WeightsmithError(
      'unknown-architecture',
      `${found}. \`weightsmith list architectures\` shows those with one.`,
    );
  }
  const model = readerOf(checkpoint).model();
  // The adapter is held to the tensor map's shapes, and this holds the base to them.
  translate(model, 'hf', { splitExperts: true });

  // No output may replace an input. A remote base cannot be replaced, and its fingerprint could take weights to be read.
  if (folder.path !== undefined) {
    const configFile = hasSideFiles ? await folder.open(CONFIG_NAME) : undefined;
    inputs.sources.push(...(configFile ? [configFile] : []), ...files.map(({ source }) => source));
  }
  return { checkpoint, model };
}
