// Finds the tensors in whatever was saved, and names each by the keys that lead to it.
import type { Source } from '../../io/source.js';
import { pastLimit } from './instructions.js';
import { entriesOf, isKind, type Value } from './pickle.js';
import { type StorageView, tensorOf } from './tensor.js';

const MAX_TENSORS = 50_000;
const MAX_DEPTH = 100;
/** A list that holds another twice, which holds another twice, is a few bytes of pickle and has no end of entries. */
const MAX_ENTRIES = 2_500_000;
const MAX_NAME_CHARACTERS = 1000;
const MAX_SKIPPED = 100_000;

export interface NamedView {
  readonly name: string;
  /** The key or index at the top that leads to it, if it lies deeper. */
  readonly under: string | undefined;
  readonly view: StorageView;
}

export interface Skipped {
  readonly name: string;
  /** Its class, or why it is not read. Plain data has none. */
  readonly what?: string;
  readonly isTensor?: boolean;
}

interface StateDictionary {
  /** In the order in which they were saved. */
  readonly views: readonly NamedView[];
  readonly skipped: readonly Skipped[];
}

/** What a tensor is called that was saved on its own. */
const LONE_NAME = 'tensor';
const TOP_NAME = 'the saved object';

/** A key that is neither text nor a number, such as a tuple, goes by its position. */
function keyText(key: Value, position: number): string {
  return typeof key === 'string' || typeof key === 'number' ? String(key) : String(position);
}

class Walk implements StateDictionary {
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
      const text = keyText(key, position++);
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

export function findTensors(source: Source, root: Value): StateDictionary {
  const walk = new Walk(source);
  if (!walk.visit(root)) walk.skipped.push({ name: TOP_NAME });
  return walk;
}
