// A head that shares the embedding's matrix is changed with it, or parted from it, as it was in training.
import { type Checkpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { architectureOfCheckpoint } from '../../checkpoint/model.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import type { Dropped } from '../../tensor/draft.js';
import { valuesOfWeight } from '../../tensor/weight.js';
import { Config, textConfig } from '../../text/config.js';
import { type Adapter, type Change, changesOf, type Saved, unmergedKind } from './adapter.js';
import { readerOf, type Vocabulary, withSetting, withWeights } from './base.js';
import { Slots } from './slots.js';

interface Settled {
  readonly base: Checkpoint;
  /** With at most one saved tensor for each weight. */
  readonly adapter: Adapter;
  readonly dropped: readonly Dropped[];
  readonly warnings: readonly Warning[];
}

const SHAREABLE = /(^|\.)(embed_tokens|word_embeddings|shared|lm_head)\.weight$/;

/** PEFT may save a module three times: the original, and its trained copy under two names. */
function latest(saved: readonly Saved[]): Saved[] {
  return [...groupBy(saved, ({ name }) => name).values()].map((all) => all.find(({ isCopy }) => isCopy) ?? all[0]);
}

function untied(base: Checkpoint, { embedding, storedHead }: Vocabulary): Checkpoint {
  const isStored = base.weights.has(storedHead);
  const heads = embedding && !isStored ? [{ ...embedding, name: storedHead, ...valuesOfWeight(embedding) }] : [];
  return withSetting(withWeights(base, heads), 'tie_word_embeddings', false);
}

function settleTie(base: Checkpoint, adapter: Adapter, vocabulary: Vocabulary): Omit<Settled, 'dropped'> {
  const slots = new Slots(base, adapter.dialect);
  const { embedding, head } = vocabulary.names;
  const isFor = ({ name }: Change, weight: string): boolean => slots.bare(name) === slots.bare(weight);
  const isForPair = (change: Change): boolean => isFor(change, embedding) || isFor(change, head);
  const changes = changesOf(adapter).filter(isForPair);
  if (changes.length > 0 && !vocabulary.embedding) {
    const found = `${locationOf(base)} stores its tied embedding only as ${head}, and the adapter changes one of them`;
    throw new WeightsmithError('unsupported', `${found}. Save the model again with transformers.`);
  }
  const parting = changes.find(({ keepsTie }) => !keepsTie);
  const names = parting || base.weights.has(vocabulary.storedHead) ? [embedding, head] : [embedding];

  /** A change of the shared matrix may be saved under both names. It goes to each weight that is stored. */
  function spread<Kind extends Change>(all: readonly Kind[]): Kind[] {
    const shared = all.filter((change) => isForPair(change) && change.keepsTie);
    const one = shared.find((change) => isFor(change, embedding)) ?? shared[0];
    const own = all.filter((change) => !shared.includes(change));
    const renamed = own.map((change) => ({
      ...change,
      name: names.find((name) => isFor(change, name)) ?? change.name,
    }));
    return [...(one ? names.map((name) => ({ ...one, name })) : []), ...renamed];
  }
  const copiesFirst = adapter.saved.toSorted((a, b) => Number(b.isCopy) - Number(a.isCopy));
  const message = `The base ties its head to the embedding, but ${parting?.tensors[0].name} was trained for one alone. So the head is written apart.`;
  return {
    base: parting ? untied(base, vocabulary) : base,
    adapter: {
      ...adapter,
      saved: spread(copiesFirst),
      tokens: spread(adapter.tokens),
      updates: spread(adapter.updates),
    },
    warnings: parting ? [{ code: 'untied-embeddings', message }] : [],
  };
}

/** Encoder-decoders and masked models tie their heads too, under names that differ from class to class. */
function refuseUnknownTie(base: Checkpoint, adapter: Adapter): void {
  if (!(base.config instanceof Config)) return;
  const hasHead = /For(ConditionalGeneration|MaskedLM)"/.test(JSON.stringify(base.config.get('architectures') ?? []));
  const parting = changesOf(adapter).find(({ name, keepsTie }) => !keepsTie && SHAREABLE.test(name));
  if (!parting || !hasHead || !textConfig(base.config).flag('tie_word_embeddings', true)) return;
  const sign = `${parting.tensors[0].name}, which this model ties to other weights`;
  throw unmergedKind(parting.tensors[0].source.location, 'a change to one of them, without a tensor map,', sign);
}

export function settleSharing(base: Checkpoint, adapter: Adapter): Settled {
  const vocabulary = readerOf(base).vocabulary();
  if (!vocabulary) refuseUnknownTie(base, adapter);
  const architecture = vocabulary && architectureOfCheckpoint(base);
  const runsOwnHead = architecture && adapter.usesStoredHead(architecture) && base.weights.has(vocabulary.storedHead);
  const isTied = vocabulary?.isTied && !runsOwnHead;
  const settled = isTied ? settleTie(base, adapter, vocabulary) : { base, adapter, warnings: [] };
  const kept = { ...settled.adapter, saved: latest(settled.adapter.saved) };
  const tensorsOf = (each: Adapter): string[] =>
    changesOf(each).flatMap(({ tensors }) => tensors.map(({ name }) => name));
  const used = new Set(tensorsOf(kept));
  const reason = 'the adapter holds the same weight, as trained, under another name';
  const dropped = tensorsOf(adapter)
    .filter((name) => !used.has(name))
    .map((name) => ({ name, reason }));
  return { ...settled, adapter: kept, dropped };
}
