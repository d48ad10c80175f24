// V8 would spend a fifth of the tests' time optimizing code for jobs that end at once. With these flags it waits for
// code that is truly hot, and keeps what it has compiled. Only Node 20 has the budget.
import { setFlagsFromString } from 'node:v8';

setFlagsFromString('--no-turbo-inlining');
setFlagsFromString('--no-flush-bytecode');
if (process.versions.node.startsWith('20.')) setFlagsFromString('--interrupt-budget=2000000');
