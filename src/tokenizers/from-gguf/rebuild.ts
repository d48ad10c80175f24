import { type GgufMetadata, metadataNumber, metadataString } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import type { Warn } from '../request.js';
import { GGUF_ROLES, type Role } from '../special-tokens.js';
import { quote } from '../validate.js';
import { byteLevelPipeline } from './byte-level.js';
import { readSpecialTokens } from './roles.js';
import { sentencePiecePipeline } from './sentencepiece.js';
import { tokenizerConfigText } from './tokenizer-config.js';
import { tokenizerJsonBytes } from './tokenizer-json.js';
import { beyondRepair, PREFIX, readTokens } from './tokens.js';

export interface FromGgufTask {
  readonly metadata: GgufMetadata;
  readonly rows: number;
}

export interface TokenizerFromGguf {
  /** By name. Empty, with a warning, where the tokenizer cannot be rebuilt. */
  readonly files: ReadonlyMap<string, Uint8Array>;
  readonly ids: ReadonlyMap<Role, number>;
  /** Where llama.cpp ends generation, although no key says so. */
  readonly knownStops: readonly number[];
  readonly warnings: readonly Warning[];
}

const PIPELINES = new Map(Object.entries({ gpt2: byteLevelPipeline, llama: sentencePiecePipeline }));

function rebuild({ metadata, rows }: FromGgufTask): TokenizerFromGguf {
  const warnings: Warning[] = [];
  const warn: Warn = (code, message) => void warnings.push({ code, message });
  const kind = metadataString(metadata, `${PREFIX}model`);
  if (kind === undefined) throw beyondRepair('holds none');
  const pipelineOf = PIPELINES.get(kind);
  if (!pipelineOf) throw beyondRepair(`has one of the kind ${quote(kind)}, not byte-level BPE or SentencePiece`);

  const tokens = readTokens(metadata, rows);
  const pipeline = pipelineOf(metadata, tokens, warn);
  const special = readSpecialTokens(metadata, tokens, pipeline, warn);
  const files = new Map([
    ['tokenizer.json', tokenizerJsonBytes(tokens, pipeline, special)],
    ['tokenizer_config.json', Buffer.from(tokenizerConfigText(metadata, special))],
  ]);
  const ids = new Map([...special.roles].map(([role, { id }]) => [role, id]));
  return { files, ids, knownStops: special.knownStops, warnings };
}

function statedIds({ metadata, rows }: FromGgufTask): Map<Role, number> {
  const ids = new Map<Role, number>();
  for (const [role, name] of Object.entries(GGUF_ROLES) as [Role, string][]) {
    const id = metadataNumber(metadata, `${PREFIX}${name}_token_id`) ?? -1;
    if (id >= 0 && id < rows) ids.set(role, id);
  }
  return ids;
}

/** The weights and the config are of use without a tokenizer, so one that cannot be rebuilt stops nothing. */
export function rebuildTokenizer(task: FromGgufTask): TokenizerFromGguf {
  try {
    return rebuild(task);
  } catch (error) {
    if (!(error instanceof WeightsmithError)) throw error;
    const message = `No tokenizer is written, because the GGUF ${error.message}. Copy in the original model's tokenizer files.`;
    return { files: new Map(), ids: statedIds(task), knownStops: [], warnings: [{ code: 'no-tokenizer', message }] };
  }
}
