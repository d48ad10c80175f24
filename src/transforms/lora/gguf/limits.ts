// What llama.cpp cannot apply of an adapter. It would pass over some of this in silence, and abort on the rest.
import { locationOf } from '../../../checkpoint/checkpoint.js';
import { weightWithRole } from '../../../checkpoint/model.js';
import { WeightsmithError } from '../../../errors.js';
import type { Dropped } from '../../../tensor/draft.js';
import { describeTensors, listSome } from '../../../text/phrases.js';
import type { Adapter, Change } from '../adapter.js';
import { readerOf } from '../base.js';
import { Slots } from '../slots.js';
import type { Base } from './base.js';
import type { Placed } from './place.js';

/** In every architecture, llama.cpp looks these up or multiplies by them without asking for an adapter. */
const NEVER_ADAPTED = /^(position_embd|token_types|cls|dense_\d+)\./;

/** Throws if there are any such changes. `found` says what the adapter does. */
function refuse(changes: readonly Change[], found: string, cause = 'which llama.cpp cannot apply'): void {
  const tensors = changes.map(({ tensors: [first] }) => first);
  const [first] = tensors;
  if (!first) return;
  const remedy = 'Merge it instead: give the base model as the source, and name the adapter with --lora.';
  const message = `${first.source.location} ${found}, ${cause}: ${describeTensors(tensors)}. ${remedy}`;
  throw new WeightsmithError('unsupported', message);
}

/** A GGUF adapter holds nothing but products. This needs no base. */
export function refuseOtherChanges({ saved, updates, tokens }: Adapter): void {
  refuse(tokens, 'has trainable tokens (trainable_token_indices)');
  refuse(
    updates.filter(({ magnitudes }) => magnitudes),
    'is a DoRA adapter',
  );
  const copies = saved.filter(({ isCopy }) => isCopy);
  refuse(copies, 'has modules that were trained whole (modules_to_save)');
  const biases = [...saved, ...updates].filter(({ name }) => name.endsWith('.bias'));
  refuse(
    biases.filter((change) => !('isFrozen' in change && change.isFrozen)),
    'has trained biases',
  );
}

/** Gives the weights that PEFT saves beside a LoRA on the embedding or the head, which are the base's own. */
export function checkSaved({ checkpoint, model }: Base, { dialect, saved, updates }: Adapter): Dropped[] {
  const slots = new Slots(checkpoint, dialect);
  const { names, isTied } = readerOf(checkpoint).vocabulary() ?? {};
  const isFor = ({ name }: Change, weight: string | undefined): boolean =>
    weight !== undefined && slots.bare(name) === slots.bare(weight);
  const hasTokenRows = (change: Change): boolean => isFor(change, names?.embedding) || isFor(change, names?.head);

  const rows = weightWithRole(model, 'embedding')?.shape[0];
  const resized = saved.filter((change) => hasTokenRows(change) && change.tensors[0].shape[0] !== rows);
  const sizes = `${resized[0]?.tensors[0].shape[0]} tokens where ${locationOf(checkpoint)} has ${rows}`;
  refuse(resized, `has added or removed tokens, with ${sizes}`);
  refuse(
    saved.filter(({ isFrozen }) => !isFrozen),
    'has weights that were saved whole',
  );
  // llama.cpp finds a product by its weight's name, and a tied head has the embedding's.
  if (isTied && model.architecture.text.head && !weightWithRole(model, 'head')) {
    const cause = 'which llama.cpp cannot apply where the two are tied, as they are in this model';
    refuse(updates.filter(hasTokenRows), 'changes the embedding or the head', cause);
  }
  const reason = "PEFT saves the base's own weight beside a LoRA on it, and llama.cpp takes that from the model";
  return saved.map(({ tensors: [{ name }] }) => ({ name, reason }));
}

export function refuseUnapplied({ model: { architecture } }: Base, placed: readonly Placed[]): void {
  const unapplied = placed.filter(
    ({ name, product }) => !product || NEVER_ADAPTED.test(name) || architecture.text.unadaptable?.test(name),
  );
  const updates = [...new Set(unapplied.flatMap((each) => each.updates))];
  const modules = [...new Set(updates.map(({ name }) => name.split('.').at(-2) as string))];
  refuse(updates, `changes ${listSome(modules, 12)}`, `which llama.cpp cannot adapt in ${architecture.label}`);
}
