// Which token has which role, and which of them llama.cpp adds to a text.
import { type GgufMetadata, scalarValue } from '../containers/gguf/values.js';
import { tokenIdsOf } from '../formats/gguf/generation.js';
import { listSome } from '../text/phrases.js';
import type { PostProcessing } from './post-processor.js';
import type { TokenizerRequest, Warn } from './request.js';
import type { Settings } from './settings.js';
import { assignStops } from './stops.js';
import { quote } from './validate.js';
import type { Vocabulary } from './vocabulary.js';

/** GGUF's name for each role, misspelling included. */
export const GGUF_ROLES = {
  bos: 'bos',
  eos: 'eos',
  unk: 'unknown',
  sep: 'seperator',
  pad: 'padding',
  mask: 'mask',
  eot: 'eot',
  eom: 'eom',
  fim_pad: 'fim_pad',
  fim_rep: 'fim_rep',
  fim_sep: 'fim_sep',
} as const;

export type Role = keyof typeof GGUF_ROLES;

interface SpecialTokenSources {
  readonly vocabulary: Vocabulary;
  readonly addedIds: ReadonlyMap<string, number>;
  /** Undefined without a tokenizer.json. */
  readonly postProcessing: PostProcessing | undefined;
  readonly settings: Settings;
  readonly request: TokenizerRequest;
}

function idOf({ vocabulary, addedIds }: SpecialTokenSources, text: string | undefined): number | undefined {
  const id = text === undefined ? -1 : (addedIds.get(text) ?? vocabulary.tokens.texts.indexOf(text));
  return id === -1 ? undefined : id;
}

function statedRoles(sources: SpecialTokenSources, warn: Warn): Map<Role, number> {
  const { settings, request, vocabulary } = sources;
  const roles = new Map<Role, number>();
  for (const role of ['bos', 'eos', 'unk', 'sep', 'pad', 'mask'] as const) {
    const id =
      idOf(sources, settings.namedTokens.get(`${role}_token`)) ?? tokenIdsOf(request.config[`${role}_token_id`])[0];
    if (id === undefined) continue;
    if (id < request.rows) roles.set(role, id);
    else warn('special-token', `config.json has the ${role}_token_id ${id}, which no token has. It is left out.`);
  }
  for (const role of ['bos', 'eos'] as const) {
    const id = vocabulary.fallbackIds?.[role] ?? -1;
    if (!roles.has(role) && vocabulary.tokens.texts[id] !== undefined) roles.set(role, id);
  }
  return roles;
}

/** Says whether llama.cpp must add this role's token, and gives the role to the token that transformers adds. */
function settleAddition(
  role: 'bos' | 'eos',
  roles: Map<Role, number>,
  sources: SpecialTokenSources,
  warn: Warn,
): boolean {
  const { postProcessing, settings, vocabulary } = sources;
  const setting = `add_${role}_token` as const;
  const stated = settings.config[setting] ?? undefined;
  if (!postProcessing) {
    if (stated === undefined && role === 'bos' && vocabulary.model === 'llama') {
      warn(
        'special-token',
        `tokenizer_config.json does not set ${setting}, so no BOS is added. Most such models need it.`,
      );
    }
    return stated === true && roles.has(role);
  }
  const texts = role === 'bos' ? postProcessing.before : postProcessing.after;
  const id = idOf(sources, texts[0]);
  if (id !== undefined) roles.set(role, id);
  const adds = id !== undefined;
  if (texts.length > Number(adds)) {
    const lost = listSome(texts.slice(Number(adds)).map(quote));
    warn('special-token', `tokenizer.json adds ${lost} to every text, and llama.cpp cannot.`);
  }
  if (stated !== undefined && stated !== adds) {
    warn(
      'tokenizer-conflict',
      `tokenizer_config.json has ${setting} ${stated}, but the post-processor of tokenizer.json says otherwise, ` +
        `and wins as it does in transformers: tokenizer.ggml.${setting} is ${adds}.`,
    );
  }
  return adds;
}

/** Leaves out the ids that the model cannot produce. A lone one in config.json is often a default that was never set. */
function reachableStops({ stops, config, rows }: TokenizerRequest, warn: Warn): number[] {
  const inConfig = config.eos_token_id;
  const stated = stops ?? tokenIdsOf(inConfig);
  const beyond = stated.filter((id) => id >= rows && id !== inConfig);
  if (beyond.length > 0) {
    warn('special-token', `eos_token_id has ${listSome(beyond.map(String))}, which no token has. It is left out.`);
  }
  return stated.filter((id) => id < rows);
}

export function specialTokenMetadata(sources: SpecialTokenSources, warn: Warn): GgufMetadata {
  const { postProcessing, settings, request, vocabulary } = sources;
  const roles = statedRoles(sources, warn);
  const stops = [roles.get('eos') ?? [], reachableStops(request, warn)].flat();
  if (stops[0] !== undefined) roles.set('eos', stops[0]);
  const addBos = settleAddition('bos', roles, sources, warn);
  const addEos = settleAddition('eos', roles, sources, warn);
  for (const [role, id] of assignStops(stops, roles.get('eos'), vocabulary.tokens, warn)) roles.set(role, id);
  if (!roles.has('eos')) {
    warn(
      'special-token',
      'No file names an end-of-text token, so llama.cpp will guess. Set eos_token_id in config.json.',
    );
  }

  const metadata: GgufMetadata = new Map();
  for (const [role, id] of roles)
    metadata.set(`tokenizer.ggml.${GGUF_ROLES[role]}_token_id`, scalarValue('uint32', id));
  const setFlag = (name: string, value: boolean): unknown =>
    metadata.set(`tokenizer.ggml.${name}`, scalarValue('bool', value));
  // Always written, because llama.cpp's default depends on the pre-tokenizer.
  setFlag('add_bos_token', addBos);
  if (addEos || typeof settings.config.add_eos_token === 'boolean') setFlag('add_eos_token', addEos);
  if (postProcessing && postProcessing.between.length > 0) {
    // llama.cpp joins two texts with the first one's EOS, if it adds any, and then the separator.
    const separators = postProcessing.between.slice(Number(addEos)).map((text) => idOf(sources, text));
    setFlag('add_sep_token', roles.has('sep') && separators.includes(roles.get('sep')));
  }
  const prefixByDefault = vocabulary.model === 'llama';
  if (vocabulary.spacePrefix !== prefixByDefault || typeof settings.config.add_prefix_space === 'boolean') {
    setFlag('add_space_prefix', vocabulary.spacePrefix);
  }
  return metadata;
}
