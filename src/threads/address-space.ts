// Living within `ulimit -v`. V8 reserves far more address space than it uses, for each thread and each WebAssembly memory.
import fs from 'node:fs';
import { WeightsmithError } from '../errors.js';
import { formatBytes } from '../text/phrases.js';

const MIB = 2 ** 20;
const GIB = 2 ** 30;
const WASM_PAGE_BYTES = 65_536;

/** With guard regions, which is how V8 avoids checking bounds. */
const GUARDED_MEMORY_BYTES = 10 * GIB;
const UNGUARDED_MEMORY_BYTES = 4 * GIB;
/** As much as a whole job is meant to use. */
const CAPPED_MEMORY_BYTES = 512 * MIB;
/** A stack, a code range, a heap and one of malloc's arenas. */
const THREAD_BYTES = 128 * MIB;
const MAIN_HEAP_BYTES = 512 * MIB;
/** V8's own is 512 MB, and it aborts the process where that cannot be had. */
const CODE_RANGE_MB = 16;

export const NO_GUARD_FLAG = '--disable-wasm-trap-handler';
const CAP_FLAG = `--wasm-max-mem-pages=${CAPPED_MEMORY_BYTES / WASM_PAGE_BYTES}`;
/** The flags with which Node reserves least. The first cannot be set once it has started. */
export const FRUGAL_FLAGS: readonly string[] = [NO_GUARD_FLAG, CAP_FLAG];

/** Only Linux has these files, and only there does the limit hold. */
function processFigure(file: string, pattern: RegExp): number | undefined {
  try {
    const figure = pattern.exec(fs.readFileSync(`/proc/self/${file}`, 'latin1'))?.[1];
    return figure === undefined ? undefined : Number(figure);
  } catch {
    return undefined;
  }
}

/** In bytes. Undefined where there is none. */
export const ADDRESS_SPACE_LIMIT = processFigure('limits', /^Max address space +(\d+)/m);

export const THREAD_LIMITS = ADDRESS_SPACE_LIMIT === undefined ? {} : { codeRangeSizeMb: CODE_RANGE_MB };

function wasmMemoryBytes(): number {
  const flags = [...process.execArgv, process.env.NODE_OPTIONS].join(' ');
  if (!flags.includes(NO_GUARD_FLAG)) return GUARDED_MEMORY_BYTES;
  return flags.includes(CAP_FLAG) ? CAPPED_MEMORY_BYTES : UNGUARDED_MEMORY_BYTES;
}

function bytesLeft(): number {
  if (ADDRESS_SPACE_LIMIT === undefined) return Infinity;
  return ADDRESS_SPACE_LIMIT - 1024 * (processFigure('status', /^VmSize:\s+(\d+)/m) ?? 0);
}

/** How many workers the address space that is left can hold. One is always worth trying. */
export function workersThatFit(): number {
  const memory = wasmMemoryBytes();
  const hashThread = THREAD_BYTES + memory;
  // A worker has the kernels and the checksum. The output and the source each get a hashing thread for every four workers.
  const worker = THREAD_BYTES + 2 * memory + hashThread / 2;
  return Math.max(1, Math.floor((bytesLeft() - MAIN_HEAP_BYTES - 2 * hashThread) / worker));
}

/** The error to give in place of this one, if the limit is its cause. */
export function addressSpaceError(cause: unknown): WeightsmithError | undefined {
  if (ADDRESS_SPACE_LIMIT === undefined || !(cause instanceof Error) || cause instanceof WeightsmithError)
    return undefined;
  if (!/out of memory|allocat|WebAssembly\.Memory|EAGAIN|ulimit -v/i.test(cause.message)) return undefined;
  const found = `The address space ran out, as \`ulimit -v\` limits it to ${formatBytes(ADDRESS_SPACE_LIMIT)}.`;
  const remedy = `Raise that limit, or see that Node, 20.15 or later, starts with ${FRUGAL_FLAGS.join(' ')}.`;
  return new WeightsmithError('io-failed', `${found} ${remedy}`, { cause });
}

/** For a module that makes a WebAssembly memory as it loads, and would end the process if that failed. */
export function checkRoomForMemory(): void {
  if (bytesLeft() > GUARDED_MEMORY_BYTES + MAIN_HEAP_BYTES) return;
  try {
    new WebAssembly.Memory({ initial: 1, maximum: 1 });
  } catch (error) {
    throw addressSpaceError(error) ?? error;
  }
}
