// Python's pickle machine without its power: a call is recorded, never made.
import { pastLimit } from './faults.js';
import type { Instruction, InstructionReader } from './instructions.js';
import { globalName, literalOf, nameInLines } from './literals.js';
import { Stack } from './stack.js';
import { isKind, PLAIN_DATA, type Reference, type Value } from './values.js';

/** A tensor takes 30 to 45. Each adds at most one small record, so this bounds the memory too. */
const MAX_INSTRUCTIONS = 2_500_000;
const DICTIONARY_CLASSES = new Set(['collections.OrderedDict', 'collections.defaultdict']);

interface Pickle {
  readonly root: Value;
  /** All of them, those within unknown objects too. */
  readonly references: readonly Reference[];
}

class Machine {
  readonly references: Reference[] = [];
  readonly #reader: InstructionReader;
  readonly stack: Stack;
  #spent = 0;

  constructor(reader: InstructionReader) {
    this.#reader = reader;
    this.stack = new Stack(reader);
  }

  step(instruction: Instruction): void {
    this.#spend(1);
    const literal = literalOf(instruction);
    const value = literal === undefined ? this.#apply(instruction) : literal;
    if (value !== undefined) this.stack.push(value);
  }

  /** Gives the value that the instruction adds to the stack, if any. */
  #apply({ opcode, argument }: Instruction): Value | undefined {
    const { stack } = this;
    switch (opcode) {
      case 'MARK':
        return stack.mark();
      case 'POP':
        return stack.drop();
      case 'POP_MARK':
      case 'ADDITEMS':
        stack.takeMarked();
        return undefined;
      case 'DUP':
        return stack.top();
      case 'BINPUT':
      case 'LONG_BINPUT':
        return stack.remember(argument.readUIntLE(0, argument.length));
      case 'MEMOIZE':
        return stack.remember();
      case 'BINGET':
      case 'LONG_BINGET':
        return stack.recall(argument.readUIntLE(0, argument.length));
      case 'TUPLE1':
        return stack.take(1);
      case 'TUPLE2':
        return stack.take(2);
      case 'TUPLE3':
        return stack.take(3);
      case 'TUPLE':
      case 'LIST':
        return stack.takeMarked();
      case 'DICT':
        return this.#setItems(stack.takeMarked(), { kind: 'dictionary', items: [] });
      case 'APPEND':
        return this.#append(stack.take(1), stack.pop());
      case 'APPENDS':
        return this.#append(stack.takeMarked(), stack.pop());
      case 'SETITEM':
        return this.#setItems(stack.take(2), stack.pop());
      case 'SETITEMS':
        return this.#setItems(stack.takeMarked(), stack.pop());
      case 'FROZENSET':
        stack.takeMarked();
        return PLAIN_DATA;
      case 'STACK_GLOBAL':
        return this.#name(stack.take(2));
      case 'REDUCE':
      case 'NEWOBJ':
        return this.#call(stack.take(2));
      case 'NEWOBJ_EX':
        return this.#call(stack.take(3));
      case 'INST':
        return { kind: 'call', name: nameInLines(argument), args: stack.takeMarked() };
      case 'OBJ': {
        const [callee = null, ...args] = stack.takeMarked();
        return this.#call([callee, args]);
      }
      case 'BUILD':
        // An object's attributes, such as a state dictionary's `_metadata`.
        return stack.take(2)[0];
      case 'BINPERSID':
        this.references.push({ kind: 'reference', id: stack.pop() });
        return this.references.at(-1);
      default:
        // PROTO and FRAME change nothing in how the rest is read.
        return undefined;
    }
  }

  #append(items: readonly Value[], target: Value): Value {
    if (Array.isArray(target)) for (const item of items) target.push(item);
    else if (!isKind(target, 'call')) throw this.stack.fault('appends to what is no list');
    return target;
  }

  #setItems(items: readonly Value[], target: Value): Value {
    if (items.length % 2 !== 0) throw this.stack.fault('has a key without a value');
    if (isKind(target, 'dictionary')) this.#append(items, target.items);
    else if (!isKind(target, 'call')) throw this.stack.fault('sets a key in what is no dictionary');
    return target;
  }

  #name([module, name]: readonly Value[]): Value {
    if (typeof module !== 'string' || typeof name !== 'string') throw this.stack.fault('names a class without strings');
    return { kind: 'name', name: globalName(module, name) };
  }

  #call([callee, args]: readonly Value[]): Value {
    if (!Array.isArray(args)) throw this.stack.fault('has arguments that are no tuple');
    // What an unknown call returns is unknown, and so is what calling that returns.
    if (isKind(callee, 'call')) return { kind: 'call', name: 'an unknown object', args };
    if (!isKind(callee, 'name')) throw this.stack.fault('calls what is no function');
    const { name } = callee;
    if (!DICTIONARY_CLASSES.has(name)) return { kind: 'call', name, args };
    // Python 2 gives an OrderedDict its pairs as an argument. Python 3 sets them afterwards.
    const pairs = Array.isArray(args[0]) ? args[0] : [];
    this.#spend(pairs.length);
    if (!pairs.every((pair) => Array.isArray(pair) && pair.length === 2)) throw this.stack.fault('has a broken pair');
    return { kind: 'dictionary', items: pairs.flat() };
  }

  #spend(instructions: number): void {
    this.#spent += instructions;
    if (this.#spent > MAX_INSTRUCTIONS) throw pastLimit(this.#reader.source, MAX_INSTRUCTIONS, 'pickle instructions');
  }
}

/** Reads one pickle, and leaves the reader after it. */
export async function readPickle(reader: InstructionReader): Promise<Pickle> {
  const machine = new Machine(reader);
  for (;;) {
    const instruction = reader.next();
    if (!instruction) await reader.readMore();
    else if (instruction.opcode === 'STOP') return { root: machine.stack.pop(), references: machine.references };
    else machine.step(instruction);
  }
}
