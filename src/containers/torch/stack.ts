import { badPickle } from './faults.js';
import type { InstructionReader } from './instructions.js';
import type { Value } from './values.js';

/** The pickle machine's stack, with its marks, and its memo of values to be used again. */
export class Stack {
  readonly #reader: InstructionReader;
  readonly #values: Value[] = [];
  readonly #marks: number[] = [];
  readonly #memo = new Map<number, Value>();

  constructor(reader: InstructionReader) {
    this.#reader = reader;
  }

  fault(found: string): Error {
    return badPickle(this.#reader.source, `the instruction before byte ${this.#reader.offset} ${found}`);
  }

  push(value: Value): void {
    this.#values.push(value);
  }

  pop(): Value {
    return this.take(1)[0] as Value;
  }

  top(): Value {
    const value = this.pop();
    this.push(value);
    return value;
  }

  take(count: number): Value[] {
    const from = this.#values.length - count;
    if (from < (this.#marks.at(-1) ?? 0)) throw this.fault('lacks a value to work on');
    return this.#values.splice(from);
  }

  mark(): undefined {
    this.#marks.push(this.#values.length);
  }

  takeMarked(): Value[] {
    const mark = this.#marks.pop();
    if (mark === undefined) throw this.fault('closes a list that was never opened');
    return this.#values.splice(mark);
  }

  /** Drops what came last, be it a value or a mark. */
  drop(): undefined {
    if (this.#marks.at(-1) === this.#values.length) this.#marks.pop();
    else this.pop();
  }

  remember(index = this.#memo.size): undefined {
    this.#memo.set(index, this.top());
  }

  recall(index: number): Value {
    const value = this.#memo.get(index);
    if (value === undefined) throw this.fault(`recalls value ${index}, which was never stored`);
    return value;
  }
}
