// Which token has which role in a GGUF, and which tokens are matched whole.
import { type GgufMetadata, metadataNumber, metadataString } from '../../containers/gguf/values.js';
import { stripsAfter } from '../added-tokens.js';
import { quote } from '../files.js';
import { GGUF_ROLES, KNOWN_STOPS, knownStops, type Role, STOP_ROLES } from '../special-tokens.js';
import type { Warn } from '../vocabulary.js';
import { TOKEN_TYPE } from '../vocabulary.js';
import type { Pipeline } from './rebuild.js';
import { isAdded, PREFIX, readFlag, type Token, type Tokens } from './tokens.js';

interface AddedEntry {
  readonly id: number;
  readonly content: string;
  readonly single_word: false;
  readonly lstrip: false;
  readonly rstrip: boolean;
  readonly normalized: false;
  readonly special: boolean;
}

export interface SpecialTokens {
  readonly roles: ReadonlyMap<Role, Token>;
  /** The roles that tokenizer_config.json may name. transformers matches each named token whole, wherever it occurs. */
  readonly named: ReadonlyMap<Role, Token>;
  readonly added: readonly AddedEntry[];
  /** What goes before and after every text. */
  readonly before: Token | undefined;
  readonly after: Token | undefined;
  /** Where llama.cpp ends generation, although no key says so. */
  readonly knownStops: readonly number[];
}

const LOOKS_LIKE_MARKER = /^(<.+>|\[.+\])$/s;

const isMarker = (token: Token): boolean => isAdded(token) || LOOKS_LIKE_MARKER.test(token.text);

/** Such a role ends generation, and does not change how text is split. */
const onlyStops = (role: Role, { text }: Token): boolean =>
  STOP_ROLES.some((each) => each === role) && !KNOWN_STOPS.has(text);

function readRoles(metadata: GgufMetadata, byId: readonly Token[], pipeline: Pipeline, warn: Warn): Map<Role, Token> {
  const roles = new Map<Role, Token>();
  for (const [role, name] of Object.entries(GGUF_ROLES) as [Role, string][]) {
    const key = `${PREFIX}${name}_token_id`;
    const stated = metadataNumber(metadata, key);
    const token = byId[stated ?? pipeline.defaultIds[role] ?? -1];
    if (token && (stated !== undefined || isMarker(token))) roles.set(role, token);
    if (stated === undefined) continue;
    if (!token) warn('special-token', `The GGUF's ${key} is ${stated}, which no token has. It is left out.`);
    else if (!isMarker(token) && !onlyStops(role, token)) {
      warn('special-token', `The GGUF's ${key} is the ordinary token ${quote(token.text)}, which is not made special.`);
    }
  }
  if (!roles.has('eos')) warn('special-token', 'The GGUF names no end-of-text token. Set eos_token_id in config.json.');
  return roles;
}

export function readSpecialTokens(
  metadata: GgufMetadata,
  tokens: Tokens,
  pipeline: Pipeline,
  warn: Warn,
): SpecialTokens {
  const byId = [...tokens.values()];
  const roles = readRoles(metadata, byId, pipeline, warn);
  const named = new Map([...roles].filter(([role, token]) => isMarker(token) && !onlyStops(role, token)));
  const withRole = new Set(named.values());
  const modelName = metadataString(metadata, 'general.name') ?? '';

  const entryOf = (token: Token): AddedEntry => ({
    id: token.id,
    content: token.text,
    single_word: false,
    lstrip: false,
    rstrip: stripsAfter(token.text, modelName),
    normalized: false,
    special: token.type !== TOKEN_TYPE.userDefined || withRole.has(token),
  });

  function addedToText(role: 'bos' | 'eos', byDefault: boolean): Token | undefined {
    if (!readFlag(metadata, `add_${role}_token`, byDefault)) return undefined;
    if (!roles.has(role)) warn('special-token', `The GGUF adds its ${role} token to every text, but names none.`);
    return roles.get(role);
  }

  return {
    roles,
    named,
    added: byId.filter((token) => isAdded(token) || withRole.has(token)).map(entryOf),
    before: addedToText('bos', pipeline.addsBosByDefault),
    after: addedToText('eos', false),
    knownStops: knownStops({ texts: [...tokens.keys()], types: byId.map(({ type }) => type) }),
  };
}
