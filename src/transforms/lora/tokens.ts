// Reads PEFT's trainable tokens: rows of an embedding or a head that were trained by themselves, and replace the base's.
import { withoutWrappers } from '../../checkpoint/training-state.js';
import type { Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { counted, formatShape } from '../../text/phrases.js';
import { badTensor, type TokenRows } from './adapter.js';

const KEY = 'trainable_token_indices';
/** In spite of its name, the tensor holds the rows themselves. */
export const TOKEN_ROWS = /^(?<module>.+)\.token_adapter\.trainable_tokens_delta(\.default)?$/;
const HEAD = /(^|\.)(lm_head|embed_out)$/;

const moduleOf = ({ name }: Weight): string => withoutWrappers(TOKEN_ROWS.exec(name)?.groups?.module ?? '');

/** The config has one list, for the embedding, or one for each of some modules, by the ends of their names. */
function listsIn(config: Config): Config {
  return Array.isArray(config.get(KEY)) ? config : config.section(KEY);
}

function ownKey(config: Config, module: string): string | undefined {
  return listsIn(config) === config
    ? undefined
    : Object.keys(listsIn(config).values).find((key) => module.endsWith(key));
}

function idsOf(tensor: Weight, config: Config): readonly number[] {
  const [lists, module] = [listsIn(config), moduleOf(tensor)];
  // Some releases of PEFT save the embedding's rows a second time, for a head that is tied to it.
  const ofEmbedding = HEAD.test(module) ? Object.keys(lists.values)[0] : undefined;
  const key = lists === config ? KEY : (ownKey(config, module) ?? ofEmbedding);
  if (key === undefined) {
    throw badTensor(tensor, `holds tokens that ${KEY} does not list. Check that the config belongs to this adapter.`);
  }
  const ids = lists.numbers(key);
  if (!ids.every(Number.isInteger) || new Set(ids).size < ids.length) throw lists.fault(key, 'different token ids');
  if (tensor.shape.length === 2 && tensor.shape[0] === ids.length) return ids;
  const found = `has shape ${formatShape(tensor.shape)}, but ${KEY} lists ${counted(ids.length, 'token')}`;
  throw badTensor(tensor, `${found}. Check that the config belongs to this adapter.`);
}

export function tokenRowsOf(config: Config, all: readonly Weight[]): TokenRows[] {
  const tensors = all.filter(({ name }) => TOKEN_ROWS.test(name));
  // A tied head follows the embedding, unless it has been given tokens of its own.
  const keepsTie = !tensors.map(moduleOf).some((module) => HEAD.test(module) && ownKey(config, module) !== undefined);
  return tensors.map((tensor) => ({
    name: `${moduleOf(tensor)}.weight`,
    tensors: [tensor],
    keepsTie,
    ids: idsOf(tensor, config),
  }));
}
