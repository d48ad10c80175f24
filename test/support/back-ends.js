// Runs code on each back end of the scale searches.
import { after, before, describe } from 'node:test';
import { availableBackEnds } from '../../dist/kernels/back-end.js';

const NAMES = ['wasm', 'avx2', 'avx512'];

/** Gives the function that undoes it. */
function choose(backEnd) {
  const earlier = process.env.WEIGHTSMITH_KERNELS;
  process.env.WEIGHTSMITH_KERNELS = backEnd;
  return () => {
    if (earlier === undefined) delete process.env.WEIGHTSMITH_KERNELS;
    else process.env.WEIGHTSMITH_KERNELS = earlier;
  };
}

export async function onBackEnd(backEnd, action) {
  const undo = choose(backEnd);
  try {
    return await action();
  } finally {
    undo();
  }
}

/** A suite for each back end. Those that this machine lacks are reported as skipped. */
export function describeOnBackEnds(title, tests) {
  for (const backEnd of NAMES) {
    const skip = !availableBackEnds().includes(backEnd) && `this machine has no ${backEnd}`;
    describe(`${title}, on ${backEnd}`, { skip }, () => {
      let undo;
      before(() => {
        undo = choose(backEnd);
      });
      after(() => undo());
      tests();
    });
  }
}
