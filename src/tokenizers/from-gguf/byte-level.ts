import { type GgufMetadata, metadataString } from '../../containers/gguf/values.js';
import { counted, listSome } from '../../text/phrases.js';
import { PRE_TOKENIZERS, type PreTokenizer } from '../pre-tokenizer-table.js';
import type { Warn } from '../request.js';
import { quote } from '../validate.js';
import type { Pipeline } from './tokenizer-json.js';
import { beyondRepair, PREFIX, readFlag, readList, type Tokens } from './tokens.js';

function preTokenizerNamed(name: string | undefined): PreTokenizer {
  const known = PRE_TOKENIZERS.find(
    (each) => name !== undefined && [each.name, ...(each.aliases ?? [])].includes(name),
  );
  if (known) return known;
  const found = name === undefined ? 'names no pre-tokenizer' : `names the unknown pre-tokenizer ${quote(name)}`;
  throw beyondRepair(`${found} (\`weightsmith meta\` can set ${PREFIX}pre)`);
}

/** The tokenizers library refuses a whole file for one merge whose tokens it lacks. */
function usableMerges(metadata: GgufMetadata, tokens: Tokens, warn: Warn): string[] {
  const merges = readList<string>(metadata, 'merges', 'string');
  if (!merges) throw beyondRepair('has no merges');
  const usable: string[] = [];
  const others: string[] = [];
  for (const merge of merges) {
    const pair = merge.split(' ');
    const isUsable = pair.length === 2 && [...pair, pair.join('')].every((text) => tokens.has(text));
    (isUsable ? usable : others).push(merge);
  }
  if (others.length > 0) {
    const found = `${counted(others.length, 'merge')} (${listSome(others.map(quote))})`;
    warn('tokenizer-merges', `Left out ${found} whose parts or results are not tokens.`);
  }
  return usable;
}

export function byteLevelPipeline(metadata: GgufMetadata, tokens: Tokens, warn: Warn): Pipeline {
  const { steps, ignoreMerges = false } = preTokenizerNamed(metadataString(metadata, `${PREFIX}pre`));
  return {
    normalizer: readFlag(metadata, 'normalizer.nfc', false) ? { type: 'NFC' } : null,
    preTokenizer: steps.length === 1 ? (steps[0] ?? null) : { type: 'Sequence', pretokenizers: steps },
    decoder: { type: 'ByteLevel', add_prefix_space: true, trim_offsets: true, use_regex: true },
    byteFallback: false,
    ignoreMerges,
    merges: usableMerges(metadata, tokens, warn),
    // llama.cpp adds a BOS by default for just the families that ignore merges.
    addsBosByDefault: ignoreMerges,
    defaultIds: {},
  };
}
