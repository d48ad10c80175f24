// Reads a file that torch.save wrote, as data: opens it, finds its tensors, and places each in the file.

import { type Warning, WeightsmithError } from '../../errors.js';
import { readRange, type Source } from '../../io/source.js';
import type { StoredTensor } from '../../tensor/weight.js';
import { counted, listSome } from '../../text/phrases.js';
import { badHeader, truncated } from '../stored-tensor.js';
import { badPickle, InstructionReader, pastLimit, SAVE_AGAIN, unsupported } from './instructions.js';
import { entriesOf, isKind, type Reference, readPickle, type Value } from './pickle.js';
import { hasLegacyMagic, isZip, SIGNATURE_BYTES } from './signature.js';
import {
  type Archive,
  type ByteRange,
  placeTensor,
  type Storage,
  type StorageView,
  storageOf,
  tensorOf,
} from './tensor.js';
import { openZip } from './zip.js';

const LEGACY_VERSION = 1001;

const COUNT_BYTES = 8;

function storagesByKey(source: Source, references: readonly Reference[]): Map<string, Storage> {
  const storages = new Map<string, Storage>();
  for (const reference of references) {
    const storage = storageOf(source, reference);
    if (storage && !storages.has(storage.key)) storages.set(storage.key, storage);
  }
  return storages;
}

/**
 * The format before PyTorch 1.6:
 *
 *   pickles: magic number | version | system facts | the saved object | the storages' keys
 *   then for each key:  its number of elements, in 8 bytes | its elements, little-endian on any machine
 */
async function openLegacy(source: Source, start: Uint8Array): Promise<Archive> {
  if (!hasLegacyMagic(start)) {
    const message = `${source.location} is a pickle that torch.save did not write. ${SAVE_AGAIN}`;
    throw new WeightsmithError('unknown-format', message);
  }
  const reader = new InstructionReader(source, 0);
  await readPickle(reader);
  const { root: version } = await readPickle(reader);
  if (version !== LEGACY_VERSION)
    throw unsupported(source, `is not of version ${LEGACY_VERSION} of PyTorch's legacy format`);
  await readPickle(reader);
  const { root, references } = await readPickle(reader);
  const { root: keys } = await readPickle(reader);
  if (!Array.isArray(keys)) throw badPickle(source, 'it does not list its storages');

  const storages = storagesByKey(source, references);
  const ranges = new Map<string, ByteRange>();
  let end = reader.offset;
  let last: { countOffset: number; storage: Storage } | undefined;
  for (const key of keys) {
    const storage = typeof key === 'string' ? storages.get(key) : undefined;
    if (!storage) throw badPickle(source, 'it lists a storage that nothing uses');
    const range = { offset: end + COUNT_BYTES, bytes: storage.elements * storage.type.bytes };
    ranges.set(storage.key, range);
    last = { countOffset: end, storage };
    end = range.offset + range.bytes;
  }
  if (end > source.size) throw truncated(source, end, 'its storages');
  // The last count is in its place only if every size before it is right, so one read checks them all.
  if (last) {
    const count = Number(Buffer.from(await readRange(source, last.countOffset, COUNT_BYTES)).readBigUInt64LE());
    if (count !== last.storage.elements) throw badHeader(source, 'its storages have other sizes than its pickle says');
  }
  return { root, locate: async () => ranges };
}

const MAX_TENSORS = 50_000;
const MAX_DEPTH = 100;
/** A list that holds another twice, which holds another twice, is a few bytes of pickle and has no end of entries. */
const MAX_ENTRIES = 2_500_000;
const MAX_NAME_CHARACTERS = 1000;
const MAX_SKIPPED = 100_000;

interface NamedView {
  readonly name: string;
  /** The key or index at the top that leads to it, if it lies deeper. */
  readonly under: string | undefined;
  readonly view: StorageView;
}

interface Skipped {
  readonly name: string;
  /** Its class, or why it is not read. Plain data has none. */
  readonly what?: string;
  readonly isTensor?: boolean;
}

/** What a tensor is called that was saved on its own. */
const LONE_NAME = 'tensor';
const TOP_NAME = 'the saved object';

/** Finds the tensors in whatever was saved, and names each by the keys that lead to it. */
class Walk {
  /** In the order in which they were saved. */
  readonly views: NamedView[] = [];
  readonly skipped: Skipped[] = [];
  readonly #source: Source;
  readonly #keys: string[] = [];
  readonly #parents = new Set<Value>();
  #entries = 0;

  constructor(source: Source) {
    this.#source = source;
  }

  /** Gives false for plain data, which the caller names once for a whole branch. */
  visit(value: Value): boolean {
    if (this.#parents.has(value)) return this.#skip({ what: 'it holds itself' });
    if (Array.isArray(value)) {
      this.#count(value.length);
      return this.#visitEntries(value, value.entries());
    }
    if (isKind(value, 'dictionary')) {
      this.#count(value.items.length / 2);
      const entries = entriesOf(value);
      const isOptimizer = this.#keys.length > 0 && entries.has('state') && entries.has('param_groups');
      return isOptimizer ? this.#skip({ what: "an optimizer's state" }) : this.#visitEntries(value, entries);
    }
    if (isKind(value, 'reference')) return this.#skip({ what: 'a bare storage' });
    if (!isKind(value, 'call')) return false;

    const name = this.#name();
    const tensor = tensorOf(this.#source, name, value);
    if (!tensor) return this.#skip({ what: value.name });
    if ('unread' in tensor) return this.#skip({ what: tensor.unread, isTensor: true });
    if (this.views.length === MAX_TENSORS) throw pastLimit(this.#source, MAX_TENSORS, 'tensors in one file');
    this.views.push({ name, under: this.#keys.length > 1 ? this.#keys[0] : undefined, view: tensor });
    return true;
  }

  #visitEntries(parent: Value, entries: Iterable<[Value, Value]>): boolean {
    if (this.#keys.length === MAX_DEPTH) throw pastLimit(this.#source, MAX_DEPTH, 'levels of nesting');
    const before = { views: this.views.length, skipped: this.skipped.length };
    const plainKeys: string[] = [];
    let position = 0;
    this.#parents.add(parent);
    for (const [key, value] of entries) {
      // A key that is neither text nor a number, such as a tuple, goes by its position.
      const text = String(typeof key === 'string' || typeof key === 'number' ? key : position);
      position++;
      this.#keys.push(text);
      if (!this.visit(value)) plainKeys.push(text);
      this.#keys.pop();
    }
    this.#parents.delete(parent);

    const isTop = this.#keys.length === 0;
    if (!isTop && this.views.length === before.views) {
      // A branch without tensors is named as a whole, with the first thing of note in it.
      const within = this.skipped.slice(before.skipped);
      if (!within.some(({ isTensor }) => isTensor)) {
        this.skipped.length = before.skipped;
        return within[0] ? this.#skip({ what: within[0].what }) : false;
      }
    }
    for (const key of plainKeys) {
      this.#keys.push(key);
      this.#skip({});
      this.#keys.pop();
    }
    return true;
  }

  #count(entries: number): void {
    this.#entries += entries;
    if (this.#entries > MAX_ENTRIES) throw pastLimit(this.#source, MAX_ENTRIES, 'entries in lists and dictionaries');
  }

  #name(): string {
    const length = this.#keys.reduce((sum, key) => sum + key.length + 1, -1);
    if (length > MAX_NAME_CHARACTERS) throw pastLimit(this.#source, MAX_NAME_CHARACTERS, 'characters in a name');
    return this.#keys.length === 0 ? LONE_NAME : this.#keys.join('.');
  }

  #skip(reason: Omit<Skipped, 'name'>): true {
    if (this.skipped.length === MAX_SKIPPED) throw pastLimit(this.#source, MAX_SKIPPED, 'entries that are not tensors');
    this.skipped.push({ name: this.#keys.length === 0 ? TOP_NAME : this.#name(), ...reason });
    return true;
  }
}

/** The keys under which training scripts keep the model's own state dictionary. */
const WRAPPER_KEYS = ['state_dict', 'model_state_dict', 'model_state', 'model', 'module'];
/** A zero stride makes one stored value into any number of them. */
const MAX_EXPANDED_BYTES = 2 ** 32;

interface TorchHeader {
  /** In the state dictionary's order. */
  readonly tensors: readonly StoredTensor[];
  /** The names of the entries that were left out. */
  readonly skipped: readonly string[];
  readonly warnings: readonly Warning[];
}

function repeatedName(views: readonly NamedView[]): string | undefined {
  const seen = new Set<string>();
  return views.find(({ name }) => seen.size === seen.add(name).size)?.name;
}

/** Gives the model's tensors the names that the model knows them by, if it is plain which they are. */
function unwrap(source: Source, views: readonly NamedView[]): { views: readonly NamedView[]; warnings: Warning[] } {
  const [wrapper, rival] = WRAPPER_KEYS.filter((key) => views.some(({ under }) => under === key));
  if (wrapper === undefined || rival !== undefined) return { views, warnings: [] };
  const bare = views.map((each) =>
    each.under === wrapper ? { ...each, name: each.name.slice(wrapper.length + 1) } : each,
  );
  if (repeatedName(bare) !== undefined) return { views, warnings: [] };
  const message = `${source.name} keeps its model under "${wrapper}". That key is left out of the tensors' names.`;
  return { views: bare, warnings: [{ code: 'unwrapped', message }] };
}

function describe(skipped: readonly Skipped[]): string {
  const entries = skipped.map(({ name, what }) => (what === undefined ? name : `${name} (${what})`));
  return listSome(entries, 10);
}

function skipWarnings(source: Source, skipped: readonly Skipped[]): Warning[] {
  const tensors = skipped.filter(({ isTensor }) => isTensor);
  const others = skipped.filter(({ isTensor }) => !isTensor);
  const warnings: Warning[] = [];
  if (tensors.length > 0) {
    const message = `Skipped ${counted(tensors.length, 'tensor')} of ${source.name} that cannot be read: ${describe(tensors)}. Save them as plain, dense tensors to keep them.`;
    warnings.push({ code: 'skipped-tensors', message });
  }
  if (others.length > 0) {
    const message = `Skipped what is not a weight in ${source.name}: ${describe(others)}. Nothing was run.`;
    warnings.push({ code: 'skipped-objects', message });
  }
  return warnings;
}

export async function readTorch(source: Source): Promise<TorchHeader> {
  const start = await readRange(source, 0, Math.min(SIGNATURE_BYTES, source.size));
  const archive = isZip(start) ? await openZip(source) : await openLegacy(source, start);
  const walk = new Walk(source);
  if (!walk.visit(archive.root)) walk.skipped.push({ name: TOP_NAME });
  const { views: found, skipped } = walk;
  if (found.length === 0 && skipped.length > 0) {
    const remedy = 'No object is built here, so a model must be saved as torch.save(model.state_dict(), FILE).';
    throw unsupported(source, `has no tensor that can be read, only ${describe(skipped)}`, remedy);
  }
  const { views, warnings } = unwrap(source, found);
  const repeated = repeatedName(views);
  if (repeated !== undefined) {
    throw unsupported(source, `has two tensors whose keys join to ${repeated}`, 'Rename one, and save it again.');
  }

  const storages = await archive.locate(new Set(views.map(({ view }) => view.storageKey)));
  let expandedBytes = 0;
  const tensors = views.map(({ name, view }) => {
    const tensor = placeTensor(source, name, view, storages.get(view.storageKey));
    expandedBytes += Math.max(0, tensor.bytes - (view.end - view.start));
    if (expandedBytes > MAX_EXPANDED_BYTES) {
      throw pastLimit(source, MAX_EXPANDED_BYTES, `bytes of repeated values, at tensor ${name}`);
    }
    return tensor;
  });
  return {
    tensors,
    skipped: skipped.map(({ name }) => name),
    warnings: [...warnings, ...skipWarnings(source, skipped)],
  };
}
