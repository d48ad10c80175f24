// Which token has which role, and which of them llama.cpp adds to a text.
import { type GgufMetadata, scalarValue } from '../../containers/gguf/values.js';
import { listSome } from '../../text/phrases.js';
import type { PostProcessing } from './post-processor.js';
import type { TokenizerRequest, Warn } from './request.js';
import type { Settings } from './settings.js';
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
} as const;

export type Role = keyof typeof GGUF_ROLES;

/** llama.cpp ends generation at these without being told to. */
export const KNOWN_STOPS = new Set([
  '<|eot_id|>',
  '<|eom_id|>',
  '<|end_of_text|>',
  '<|endoftext|>',
  '<|im_end|>',
  '<|end|>',
  '<|return|>',
  '<|call|>',
  '<end_of_turn>',
  '<eos>',
  '</s>',
]);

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

/** config.json gives one id or a list, and -1 or null for none. */
function configIds({ config }: TokenizerRequest, role: Role): number[] {
  const stated = [config[`${role}_token_id`]].flat();
  return stated.filter((id): id is number => typeof id === 'number' && Number.isInteger(id) && id >= 0);
}

function statedRoles(sources: SpecialTokenSources, warn: Warn): Map<Role, number> {
  const { settings, request, vocabulary } = sources;
  const roles = new Map<Role, number>();
  for (const role of ['bos', 'eos', 'unk', 'sep', 'pad', 'mask'] as const) {
    const id = idOf(sources, settings.namedTokens.get(`${role}_token`)) ?? configIds(request, role)[0];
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

/** GGUF has two more roles that end generation. They go to the stop tokens that llama.cpp would miss. */
function assignStops(stops: readonly number[], roles: Map<Role, number>, { tokens }: Vocabulary, warn: Warn): void {
  const missed = [...new Set(stops)].filter((id) => {
    const text = tokens.texts[id];
    return text !== undefined && id !== roles.get('eos') && !KNOWN_STOPS.has(text);
  });
  const [eot, eom, ...others] = missed;
  if (eot !== undefined) roles.set('eot', eot);
  if (eom !== undefined) roles.set('eom', eom);
  if (others.length > 0) {
    warn('special-token', `llama.cpp will not end generation at ${listSome(others.map(String))} of eos_token_id.`);
  }
  if (!roles.has('eos')) {
    warn(
      'special-token',
      'No file names an end-of-text token, so llama.cpp will guess. Set eos_token_id in config.json.',
    );
  }
}

export function specialTokenMetadata(sources: SpecialTokenSources, warn: Warn): GgufMetadata {
  const { postProcessing, settings, request, vocabulary } = sources;
  const roles = statedRoles(sources, warn);
  const statedEos = roles.get('eos');
  const addBos = settleAddition('bos', roles, sources, warn);
  const addEos = settleAddition('eos', roles, sources, warn);
  const listedStops = Array.isArray(request.config.eos_token_id) ? configIds(request, 'eos') : [];
  assignStops(statedEos === undefined ? listedStops : [statedEos, ...listedStops], roles, vocabulary, warn);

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
