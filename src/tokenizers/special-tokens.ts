// Which token has which role, which of them llama.cpp adds to a text, and where it ends generation: at the tokens of
// six roles, and at tokens whose text it knows.

import { type GgufMetadata, metadataNumber, plainValue, scalarValue } from '../containers/gguf/values.js';
import { WeightsmithError } from '../errors.js';
import { listSome, wordsIn } from '../text/phrases.js';
import { namedClass } from './encoder-classes.js';
import { quote } from './files.js';
import type { Conversion } from './tokenizer-json.js';
import {
  type PostProcessing,
  PRINTED_MARKERS,
  TOKEN_TYPE,
  type TokenizerRequest,
  type TokenList,
  type Vocabulary,
  type Warn,
} from './vocabulary.js';

/** GGUF's name for each role, misspelling included. */
const GGUF_ROLES = {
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

export const ROLES = Object.keys(GGUF_ROLES) as Role[];

export const roleKey = (role: Role): string => `tokenizer.ggml.${GGUF_ROLES[role]}_token_id`;

/**
 * The roles that end generation besides EOS, in the order in which they are handed out. The last three are for filling
 * in code, and llama.cpp gives them to tokens of these texts unless a key says otherwise.
 */
const SPARE_ROLES = {
  eot: [],
  eom: [],
  fim_pad: ['<|fim_pad|>', '<fim-pad>', '<fim_pad>', '<PAD>', '[PAD]'],
  fim_rep: ['<|fim_repo|>', '<|repo_name|>', '<fim-repo>', '<REPO>', '<reponame>'],
  fim_sep: ['<|file_sep|>', '<|plamo:file_separator|>'],
} as const;

type StopRole = keyof typeof SPARE_ROLES;
export const STOP_ROLES = Object.keys(SPARE_ROLES) as StopRole[];

/** llama.cpp ends generation at these without being told to. Texts that only its latest releases know get a key. */
export const KNOWN_STOPS = new Set(
  wordsIn(`
  <|eot_id|> <|eom_id|> <|end_of_text|> <|endoftext|> <|im_end|> <|end|> <|return|> <|call|> <|calls|> <|flush|>
  <end_of_turn> <end_of_utterance> <eos> </s> <EOT> _<EOT> [EOT] [EOS] <turn|> <|tool_response>
  <｜end▁of▁sentence｜>
`),
);

type Tokens = Pick<TokenList, 'texts' | 'types'>;

/** In some vocabularies llama.cpp refuses to stop at a token, whatever the keys say. */
function isOverruled(text: string | undefined, { texts }: Tokens): boolean {
  const hasAny = (...wanted: string[]): boolean => wanted.some((each) => texts.includes(each));
  if (text === '<|end|>') return hasAny('<|call|>', '<|calls|>') && hasAny('<|return|>', '<|flush|>');
  return text === '</s>' && hasAny('<|tool_response>', '<|plamo:eos|>', '<rfl:parameter name="');
}

/** An ordinary token of such a text, like Qwen's `</s>`, is not taken as meant to stop. */
function isKnownStop(id: number, { texts, types }: Tokens): boolean {
  const text = texts[id] ?? '';
  if (!KNOWN_STOPS.has(text)) return false;
  return types[id] === TOKEN_TYPE.control || (types[id] === TOKEN_TYPE.userDefined && PRINTED_MARKERS.includes(text));
}

export function knownStops(tokens: Tokens): number[] {
  const known = [...tokens.texts.keys()].filter((id) => isKnownStop(id, tokens));
  return known.filter((id) => !isOverruled(tokens.texts[id], tokens));
}

interface Sources extends Conversion {
  readonly vocabulary: Vocabulary;
  readonly addedIds: ReadonlyMap<string, number>;
  /** Undefined where only the settings say what is added to a text. */
  readonly postProcessing: PostProcessing | undefined;
}

/** Gives spare roles to the stop tokens that llama.cpp would miss, and names those for which none is left. */
function assignStops(stops: readonly number[], eos: number | undefined, sources: Sources): Map<StopRole, number> {
  const { tokens } = sources.vocabulary;
  const free = STOP_ROLES.filter((role) => !SPARE_ROLES[role].some((text) => tokens.texts.includes(text)));
  const roles = new Map<StopRole, number>();
  const missed: string[] = [];
  for (const id of new Set(stops)) {
    const text = tokens.texts[id];
    const canStop = !isOverruled(text, tokens);
    if (canStop && (id === eos || isKnownStop(id, tokens))) continue;
    const role = canStop ? free.shift() : undefined;
    if (role) roles.set(role, id);
    else if (!canStop || !KNOWN_STOPS.has(text ?? '')) missed.push(text ? `${id} (${quote(text)})` : String(id));
  }
  if (missed.length > 0) {
    const found = `llama.cpp will not end generation at ${listSome(missed, 20)} of eos_token_id: no GGUF key can make it.`;
    sources.warn('special-token', `${found} Give it their texts as stop strings.`);
  }
  return roles;
}

/** Every id at which a GGUF is meant to end generation, in rising order. */
export function stopIds(metadata: GgufMetadata): number[] {
  function listOf<Item>(name: string): Item[] {
    const value = metadata.get(`tokenizer.ggml.${name}`);
    return value?.type === 'array' ? (plainValue(value) as Item[]) : [];
  }
  const tokens = { texts: listOf<string>('tokens'), types: listOf<number>('token_type') };
  const keyed = (['eos', ...STOP_ROLES] as const).flatMap((role) => metadataNumber(metadata, roleKey(role)) ?? []);
  return [...new Set([...keyed, ...knownStops(tokens)])].sort((a, b) => a - b);
}

export const isTokenId = (value: unknown): value is number =>
  typeof value === 'number' && value === (value | 0) && value >= 0;

/** A config gives one id or a list, and -1 or null for none. */
export const tokenIdsOf = (value: unknown): number[] => [value].flat().filter(isTokenId);

function idOf({ vocabulary, addedIds }: Sources, text: string | undefined): number | undefined {
  const id = text === undefined ? -1 : (addedIds.get(text) ?? vocabulary.tokens.texts.indexOf(text));
  return id === -1 ? undefined : id;
}

function statedRoles(sources: Sources): Map<Role, number> {
  const { settings, request, vocabulary, warn } = sources;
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
  if (vocabulary.unknownId !== undefined) roles.set('unk', vocabulary.unknownId);
  return roles;
}

/** Says whether llama.cpp must add this role's token, and gives the role to the token that transformers adds. */
function settleAddition(role: 'bos' | 'eos', roles: Map<Role, number>, sources: Sources): boolean {
  const { postProcessing, settings, vocabulary, warn } = sources;
  const setting = `add_${role}_token` as const;
  const stated = settings.config[setting] ?? undefined;
  if (!postProcessing) {
    if (stated === undefined && role === 'bos' && vocabulary.model === 'llama') {
      const message = `tokenizer_config.json does not set ${setting}, so no BOS is added. Most such models need it.`;
      warn('special-token', message);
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

/** llama.cpp puts its BOS before every text of a WordPiece model and its separator after, whatever the flags say. */
function settleWrapping(roles: Map<Role, number>, isWrapped: boolean, sources: Sources): void {
  const { json, vocabulary, warn } = sources;
  const end = roles.get('eos');
  if (!isWrapped || end === undefined) {
    throw new WeightsmithError(
      'bad-tokenizer',
      `llama.cpp puts a token before and after every text of a WordPiece model, and ${vocabulary.file.location} has no ` +
        '[CLS] and [SEP] for that. Name two of its tokens as cls_token and sep_token in tokenizer_config.json.',
    );
  }
  roles.set('sep', end);
  if (json?.postProcessing.before.length === 0 && !namedClass('bert', sources)) {
    warn('special-token', 'llama.cpp puts a CLS before every text and a SEP after it, and tokenizer.json does not.');
  }
}

export function specialTokenMetadata(sources: Sources): GgufMetadata {
  const { postProcessing, settings, request, vocabulary, warn } = sources;
  const roles = statedRoles(sources);
  const stops = [roles.get('eos') ?? [], reachableStops(request, warn)].flat();
  if (stops[0] !== undefined) roles.set('eos', stops[0]);
  const addBos = settleAddition('bos', roles, sources);
  const forcesBos = vocabulary.model === 'gemma4';
  if (forcesBos && !addBos) {
    const found = 'llama.cpp puts a BOS before every text for this kind of tokenizer, and tokenizer.json does not.';
    warn('special-token', `${found} A chat whose template begins with the BOS gets the same ids.`);
  }
  const addEos = settleAddition('eos', roles, sources);
  if (vocabulary.model === 'bert') settleWrapping(roles, addBos && addEos, sources);
  for (const [role, id] of assignStops(stops, roles.get('eos'), sources)) roles.set(role, id);
  if (!roles.has('eos')) {
    const message = 'No file names an end-of-text token, so llama.cpp will guess. Set eos_token_id in config.json.';
    warn('special-token', message);
  }

  const metadata: GgufMetadata = new Map();
  for (const [role, id] of roles) metadata.set(roleKey(role), scalarValue('uint32', id));
  const setFlag = (name: string, value: boolean): unknown =>
    metadata.set(`tokenizer.ggml.${name}`, scalarValue('bool', value));
  // Always written, because llama.cpp's default depends on the pre-tokenizer.
  setFlag('add_bos_token', addBos || forcesBos);
  if (addEos || vocabulary.model === 't5' || typeof settings.config.add_eos_token === 'boolean')
    setFlag('add_eos_token', addEos);
  if (postProcessing && postProcessing.between.length > 0) {
    // llama.cpp joins two texts with the first one's EOS, if it adds any, and then the separator.
    const separators = postProcessing.between.slice(Number(addEos)).map((text) => idOf(sources, text));
    setFlag('add_sep_token', roles.has('sep') && separators.includes(roles.get('sep')));
  }
  const prefixByDefault = vocabulary.model === 'llama' || vocabulary.model === 'gemma4';
  if (vocabulary.spacePrefix !== prefixByDefault || typeof settings.config.add_prefix_space === 'boolean') {
    setFlag('add_space_prefix', vocabulary.spacePrefix);
  }
  return metadata;
}
