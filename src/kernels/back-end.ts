// Chooses what runs the scale searches: the native module (see native/) or WebAssembly. All give the same bytes.
import { createRequire } from 'node:module';
import { orFault, WeightsmithError } from '../errors.js';

/** The fastest first. */
const BACK_ENDS = ['avx512', 'avx2', 'wasm'] as const;
export type BackEnd = (typeof BACK_ENDS)[number];

/** Each runs the request that lies at an address of the kernels' memory. */
export type NativeSearches = Readonly<Record<'scales' | 'lattice', (memory: ArrayBuffer, request: number) => void>>;

interface NativeModule {
  /** Has the instruction sets that this processor has. */
  readonly searches: Readonly<Partial<Record<BackEnd, NativeSearches>>>;
  /** Why any other is not there. */
  readonly lack: string;
}

let native: NativeModule | undefined;

function loadNative(): NativeModule {
  try {
    const searches = createRequire(import.meta.url)(`../searches-${process.platform}-${process.arch}.node`);
    return { searches, lack: 'this processor lacks those instructions' };
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    const unbuilt = 'the native searches were not built, for which an install needs x86-64 and a C compiler';
    return {
      searches: {},
      lack: code === 'MODULE_NOT_FOUND' ? unbuilt : `the native searches do not load: ${message}`,
    };
  }
}

function nativeModule(): NativeModule {
  native ??= loadNative();
  return native;
}

export function nativeSearches(backEnd: BackEnd): NativeSearches | undefined {
  return backEnd === 'wasm' ? undefined : nativeModule().searches[backEnd];
}

const isAvailable = (backEnd: BackEnd): boolean => backEnd === 'wasm' || nativeSearches(backEnd) !== undefined;

export const availableBackEnds = (): BackEnd[] => BACK_ENDS.filter(isAvailable);

/** The one that WEIGHTSMITH_KERNELS names, or else the fastest. */
export function chosenBackEnd(): BackEnd {
  const asked = process.env.WEIGHTSMITH_KERNELS?.trim();
  if (!asked) return BACK_ENDS.find(isAvailable) ?? 'wasm';
  const backEnd = BACK_ENDS.find((name) => name === asked.toLowerCase());
  if (backEnd && isAvailable(backEnd)) return backEnd;
  const cause = backEnd ? nativeModule().lack : `it must be one of ${BACK_ENDS.join(', ')}`;
  const remedy = `Unset it, or choose ${availableBackEnds().join(' or ')}.`;
  throw new WeightsmithError('usage', `WEIGHTSMITH_KERNELS is "${asked}", but ${cause}. ${remedy}`);
}

/** For `--help`, which must print even if the variable is wrong. */
export function describeBackEnd(): string {
  const chosen = orFault(chosenBackEnd);
  if (chosen instanceof WeightsmithError) return chosen.message;
  const [fastest] = availableBackEnds();
  if (fastest === 'wasm') return `wasm, since ${nativeModule().lack}.`;
  return `${chosen}. WEIGHTSMITH_KERNELS can choose ${availableBackEnds().join(' or ')}, which give the same bytes.`;
}
